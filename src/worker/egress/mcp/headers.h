/* The headers in which a request of the stateless revision repeats parts of its body. */
#ifndef GB_WORKER_EGRESS_MCP_HEADERS_H
#define GB_WORKER_EGRESS_MCP_HEADERS_H

#include "base/json.h"
#include "base/strings.h"

/* Adds Mcp-Method and, for a tool's call, Mcp-Name and an Mcp-Param header for each argument that
 * `schema` marks. The schema is the server's, and may be NULL. */
void gb_mcp_headers_add(gb_strings *headers, const char *method, const json_t *params,
                        const json_t *schema);

#endif
