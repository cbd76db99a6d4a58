/* What is true for the run that a client's calls will use, and the sentences that tell a model. */
#ifndef GB_WORKER_FRONTS_MCP_PROFILE_H
#define GB_WORKER_FRONTS_MCP_PROFILE_H

#include "config/tenant.h"
#include "worker/fronts/mcp/request.h"

typedef struct gb_mcp_profile {
    const gb_mcp_request *request;
    gb_tenant_settings tenant;
    char image[GB_IMAGE_NAME_MAX + 1];
    bool root, keeps_files;
} gb_mcp_profile;

#define GB_AUTO_PROFILE GB_CLEANUP(gb_mcp_profile_release) gb_mcp_profile

/* Of the client's own run if it has one, and otherwise of the run that a call would start. */
gb_mcp_profile gb_mcp_profile_of(const gb_mcp_request *request);
void gb_mcp_profile_release(gb_mcp_profile *profile);

/* Whether the policy and the lists leave the gb_grant bits anything to reach. */
bool gb_mcp_can_reach(const gb_mcp_profile *profile, unsigned grant);
bool gb_mcp_needs_approval(const gb_mcp_profile *profile, unsigned grant);

/* Each appends sentences, with a space before them. The hosts end a sentence that the caller has
 * begun, and are cut after about `room` bytes. False means that there is nothing to tell. */
void gb_mcp_tell_image(const gb_mcp_profile *profile, gb_buffer *text);
void gb_mcp_tell_lifetime(const gb_mcp_profile *profile, gb_buffer *text);
bool gb_mcp_tell_hosts(const gb_mcp_profile *profile, unsigned grant, size_t room, gb_buffer *text);
bool gb_mcp_tell_credentials(const gb_mcp_profile *profile, bool in_sandbox, gb_buffer *text);

/* What a client is told when it connects. */
json_t *gb_mcp_instructions(const gb_mcp_request *request);

#endif
