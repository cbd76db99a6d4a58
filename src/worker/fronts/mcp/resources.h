/* Artifacts over MCP: as resources, and as the links and images in a tool's result. */
#ifndef GB_WORKER_FRONTS_MCP_RESOURCES_H
#define GB_WORKER_FRONTS_MCP_RESOURCES_H

#include "worker/fronts/mcp/request.h"

#define GB_MCP_ARTIFACT_URI "glovebox://artifacts/"

/* Answers resources/list with the exports of the client's own run. For a client that has none,
 * they are the tenant's. */
json_t *gb_mcp_list_resources(const gb_mcp_request *request);

/* Answers resources/read. */
json_t *gb_mcp_read_resource(const gb_mcp_request *request);

/* Appends up to `length` bytes of a tenant's artifact. The caller has checked the scope. */
bool gb_mcp_read_artifact(gb_worker *worker, const char *tenant_id, const char *artifact_id,
                          uint64_t offset, uint64_t length, gb_buffer *data, gb_error *err);

/* Adds to a tool's result a link to the artifact that `ref` describes, if it describes one. If that
 * is a picture, it goes to `pictures`. The tool has done its work, so this cannot fail. */
void gb_mcp_attach(const gb_mcp_request *request, const json_t *ref, json_t *result,
                   json_t *pictures);

/* Adds the pictures to a tool's result as images, as many as a client takes in one message. */
void gb_mcp_show_pictures(json_t *result, const json_t *pictures);

#endif
