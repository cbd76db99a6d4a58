/* Change tracking leaves out what a tool wrote, since that tool's caller knows of it. A script's
 * caller does not, so the files that the script wrote through tools are added to its result. */
#ifndef GB_WORKER_FRONTS_BRIDGE_WRITES_H
#define GB_WORKER_FRONTS_BRIDGE_WRITES_H

#include <jansson.h>

/* `writes` is an object that starts empty. `summary` is the result of a tool that wrote a file. */
void gb_writes_note(json_t *writes, const json_t *summary);

/* Merges them into a command's files_changed, which gets no longer than `limit`. */
void gb_writes_report(json_t *writes, size_t limit, json_t *result);

#endif
