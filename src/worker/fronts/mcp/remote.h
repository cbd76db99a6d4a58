/* The tools of a tenant's own MCP servers, as this front shows them. */
#ifndef GB_WORKER_FRONTS_MCP_REMOTE_H
#define GB_WORKER_FRONTS_MCP_REMOTE_H

#include "worker/fronts/mcp/profile.h"

/* Appends them to the array of tools/list, if the caller could use them. */
bool gb_mcp_list_remote_tools(const gb_mcp_profile *profile, json_t *tools, gb_error *err);

/* Readies the result of one to be fitted: its images move to `pictures`, and a long text is kept
 * whole as an artifact. */
void gb_mcp_reduce_remote_result(gb_worker *worker, const gb_run *run, json_t *value,
                                 json_t *pictures);

#endif
