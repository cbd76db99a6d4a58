/* MCP's stdio transport: one message a line, and a thread for each request. It runs in
 * `glovebox mcp` with the rights of whoever started that, and does not trust the client. */
#ifndef GB_CLI_MCP_LINES_H
#define GB_CLI_MCP_LINES_H

#include "cli/mcp/front.h"

/* Serves stdin and stdout until the client goes away or `signals` is readable. No request is in
 * flight on return. */
bool gb_mcp_serve_lines(gb_mcp_front *front, int signals, gb_error *err);

#endif
