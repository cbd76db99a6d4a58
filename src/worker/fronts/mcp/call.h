/* A tool call over MCP. The protocol has no requests for runs, so a call that names no run starts
 * one or uses its session's, and a call on a suspended run resumes it. */
#ifndef GB_WORKER_FRONTS_MCP_CALL_H
#define GB_WORKER_FRONTS_MCP_CALL_H

#include "worker/fronts/mcp/request.h"

/* Answers tools/call. Whatever a model could mend, such as its arguments, is a failed result, and
 * not an error of the protocol. */
json_t *gb_mcp_call_tool(const gb_mcp_request *request);

#endif
