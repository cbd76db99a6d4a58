/* A call of mcp.NAME.TOOL, which is a tool of one of the tenant's own MCP servers. Its arguments
 * are the server's to check, and its result is not trusted. */
#ifndef GB_WORKER_CALLS_REMOTE_TOOL_H
#define GB_WORKER_CALLS_REMOTE_TOOL_H

#include "worker/calls/call.h"
#include "worker/egress/mcp/servers.h"

bool gb_is_remote_tool(const char *name);

/* The tool is `call->tool`. */
bool gb_remote_tool_run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err);

/* The tenant's tools of this kind, each as {"name", "flat_name", "description", "input_schema"}.
 * Each schema has approval_id. A tool's own argument of that name is tool_approval_id, and with
 * `takes_run_id` its own run_id is tool_run_id. */
bool gb_remote_tools_list(gb_db *db, const char *tenant_id, bool takes_run_id, json_t **tools,
                          gb_error *err);

#endif
