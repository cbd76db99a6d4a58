/* MCP, for the route that carries it. It trusts the principal and nothing in a message.
 *
 *   protocol.c   revisions, the checks on a request, and the table of methods
 *   catalogue.c  the tool table as MCP lists it
 *   profile.c    what is true for the client's run, in words
 *   call.c       a tool call: its run, its progress and its result
 *   session.c    the run that a named session comes back to
 *   displays.c   what code has displayed
 *   fit.c        cutting a result down to what a model's context can take
 *   resources.c  artifacts as resources, links and images
 *   pending.c    the calls that a notification may cancel
 *
 * No state ties one request to the next. An Mcp-Session-Id serves only to tell apart the request
 * ids of clients that cancel by notification. */
#ifndef GB_WORKER_FRONTS_MCP_PROTOCOL_H
#define GB_WORKER_FRONTS_MCP_PROTOCOL_H

#include "worker/fronts/mcp/request.h"

/* Reads one message into the request's last three fields. Failing that, `refusal` is the reply. */
bool gb_mcp_admit(gb_mcp_request *request, const json_t *object, json_t **refusal);

/* Carries out an admitted message, and gives its reply. NULL for a notification. */
json_t *gb_mcp_answer(const gb_mcp_request *request);

#endif
