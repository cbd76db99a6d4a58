/* Making a long listing of files fit an MCP result, by counting what it cannot show. */
#ifndef GB_MCP_FOLD_H
#define GB_MCP_FOLD_H

#include "base/json.h"

/* `listing` is an array of objects, each with a "path". It becomes the member `name` of `result`,
 * whole if its gb_mcp_weight is at most `room`. Otherwise the entries nearest the top and outside
 * dot-directories are kept, in their order, the member "folded" counts the others by directory,
 * and the member `flag` is set. */
void gb_fold_listing(json_t *result, const char *name, const char *flag, json_t *listing,
                     size_t room);

/* The schema of the member "folded". */
json_t *gb_folded_schema(void);

#endif
