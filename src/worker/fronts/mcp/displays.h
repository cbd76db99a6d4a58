/* What code has displayed, which a tool gives as the array "results", in the form that suits a
 * model: pictures as images, and one form of everything else. */
#ifndef GB_WORKER_FRONTS_MCP_DISPLAYS_H
#define GB_WORKER_FRONTS_MCP_DISPLAYS_H

#include <jansson.h>

/* Moves the pictures of a tool's result to the array `pictures`, drops markup that repeats a
 * text, and makes the rest and a cell's "error" fit their part of a reply. */
void gb_mcp_reduce_displays(json_t *value, json_t *pictures);

#endif
