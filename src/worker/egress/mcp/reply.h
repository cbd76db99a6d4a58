/* Reads what a tenant's MCP server answers to one request: a JSON body, or a stream of events of
 * which one holds the response. Nothing in it is trusted. The caller bounds its size. */
#ifndef GB_WORKER_EGRESS_MCP_REPLY_H
#define GB_WORKER_EGRESS_MCP_REPLY_H

#include "base/json.h"

/* Start it with `id`, and all else zero. */
typedef struct gb_mcp_reply {
    json_int_t id;   /* of the request */
    json_t *message; /* the response, once it has come: it has an object as "result" or "error" */

    gb_buffer line, data;
    bool after_return;
} gb_mcp_reply;

#define GB_AUTO_MCP_REPLY GB_CLEANUP(gb_mcp_reply_release) gb_mcp_reply

/* Each takes the next bytes of the body, and fails with GB_FETCH_FAILED. Events that are not the
 * response are dropped. A plain body is read only by the last. */
bool gb_mcp_reply_take_events(gb_mcp_reply *reply, const char *data, size_t size, gb_error *err);
void gb_mcp_reply_take_body(gb_mcp_reply *reply, const char *data, size_t size);
bool gb_mcp_reply_end_body(gb_mcp_reply *reply, gb_error *err);
void gb_mcp_reply_release(gb_mcp_reply *reply);

/* The result of tools/call as Glovebox gives it: {"text", "json", "attachments", "is_error"}. */
json_t *gb_mcp_reply_tool_result(const json_t *result);

#endif
