/* The tool table as MCP shows it. Widely used clients refuse a dot in a tool's name, so each name
 * has an underscore there, also where a description or a message mentions it. */
#ifndef GB_WORKER_FRONTS_MCP_CATALOGUE_H
#define GB_WORKER_FRONTS_MCP_CATALOGUE_H

#include "worker/calls/tool.h"
#include "worker/fronts/mcp/request.h"

/* Answers tools/list, with the tools that the caller's scopes and the policy allow. */
json_t *gb_mcp_list_tools(const gb_mcp_request *request);

/* NULL if there is no such tool. */
const gb_tool *gb_mcp_find_tool(const char *name);

/* Changes each tool's name in `text` to its name over MCP. Code in backticks is for the bridge,
 * and keeps its dots. */
void gb_mcp_rename_tools(char *text);

/* The tool's arguments on one line, such as {path: string, recursive?: boolean}. */
json_t *gb_mcp_signature(const gb_tool *tool);

#endif
