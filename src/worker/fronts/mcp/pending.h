/* The tool calls in flight, for clients that cancel one with a notification, and not
 * by hanging up. A notification reaches only a call of the same token and the same session. */
#ifndef GB_WORKER_FRONTS_MCP_PENDING_H
#define GB_WORKER_FRONTS_MCP_PENDING_H

#include "worker/calls/pending.h"
#include "worker/fronts/mcp/request.h"

/* Names the request by its token, session and id. End it with gb_pending_leave. */
void gb_mcp_pending_enter(const gb_mcp_request *request, gb_pending_request *entry);

void gb_mcp_pending_cancel(const gb_mcp_request *notification, const json_t *id);

#endif
