/* Downloads files into the directory of --out, and checks their bytes. */
#ifndef GB_CLI_OUTPUTS_H
#define GB_CLI_OUTPUTS_H

#include "cli/client.h"
#include "cli/out_directory.h"

/* Fetches each file that a command's `result` lists as created or modified. A file appears whole,
 * with the listed SHA-256, or not at all. It writes all that it can, and fails unless that is every
 * file that changed. Nothing is ever deleted. */
bool gb_outputs_fetch(const gb_outputs *outputs, gb_client *client, const char *run_id,
                      const json_t *result, gb_error *err);

/* Fetches `target`, whose sha256 and size_bytes `expected` gives, as a new file. `wanted` is one
 * component, and gets a number if it is taken. A file that has those very bytes is not made twice.
 * `name` is for free(). */
bool gb_outputs_add(const gb_outputs *outputs, gb_client *client, const char *target,
                    const json_t *expected, const char *wanted, char **name, gb_error *err);

#endif
