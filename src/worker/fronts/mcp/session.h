/* A named session: the run that a client comes back to, with its files. It is the tenant's newest
 * run with the label mcp_session=NAME, so nothing else is stored. */
#ifndef GB_WORKER_FRONTS_MCP_SESSION_H
#define GB_WORKER_FRONTS_MCP_SESSION_H

#include "worker/fronts/mcp/request.h"

/* Gives the run that the client's calls without run_id use, or one with an empty id if the next
 * such call would start a run. It changes nothing. */
bool gb_mcp_find_own_run(const gb_mcp_request *request, gb_run *run, gb_error *err);

/* Gives the run of the request's session, and starts one if there is none. A suspended one whose
 * image or root is not what the client now wants hands its files over to a new run. */
bool gb_mcp_open_session(const gb_mcp_request *request, gb_run *run, gb_error *err);

/* Answers GB_MCP_SESSION_METHOD with the same. */
json_t *gb_mcp_answer_session(const gb_mcp_request *request);

#endif
