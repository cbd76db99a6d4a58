/* The text of a result under --brief, which leaves out what tells a model nothing. */
#ifndef GB_MCP_BRIEF_H
#define GB_MCP_BRIEF_H

#include "base/json.h"

/* Writes the first block of a tool's good result anew from its structure, which stays whole.
 * `own_run` is the id that the client need not send back, or NULL. */
void gb_mcp_make_brief(json_t *result, const char *own_run);

#endif
