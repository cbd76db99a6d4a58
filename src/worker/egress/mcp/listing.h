/* A server's tools, as they are kept: an array of {"name", "description", "inputSchema"}. Whatever
 * else the server says of a tool, such as that it only reads, is dropped unread. */
#ifndef GB_WORKER_EGRESS_MCP_LISTING_H
#define GB_WORKER_EGRESS_MCP_LISTING_H

#include "base/json.h"

#define GB_MCP_TOOLS_MAX 128
#define GB_MCP_TOOL_NAME_MAX 128
#define GB_MCP_LISTING_BYTES_MAX (256 * 1024)

/* [A-Za-z0-9_.-]{1,128}. False for NULL. */
bool gb_is_mcp_tool_name(const char *name);

/* Adds one page of tools/list. A tool that is malformed or repeated is left out, since it would
 * make a client refuse the whole list. Past a limit it fails with GB_FETCH_FAILED. */
bool gb_mcp_listing_add(json_t *tools, const json_t *page, gb_error *err);

/* NULL if there is none. */
const json_t *gb_mcp_listing_find(const json_t *tools, const char *name);

#endif
