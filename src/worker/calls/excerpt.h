/* Fitting a command's output into the budget of a result. */
#ifndef GB_WORKER_CALLS_EXCERPT_H
#define GB_WORKER_CALLS_EXCERPT_H

#include <glovebox/execution.h>
#include <jansson.h>

/* One stream's part of the budget: half, and whatever the other stream leaves of its half. */
size_t gb_excerpt_share(size_t budget, size_t other_length);

/* The output as a JSON string. Above `share` bytes, that is the first 60% and the last 20% of the
 * share, cut between characters, around a line that counts the bytes left out and adds `note`. */
json_t *gb_excerpt(const gb_output *output, size_t share, const char *note, bool base64);

#endif
