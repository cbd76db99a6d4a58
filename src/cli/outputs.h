/* Writes the files that a command changed under a local directory, for --out. It often runs as
 * root, and trusts neither the server's names nor the links that are already in the directory. */
#ifndef GB_CLI_OUTPUTS_H
#define GB_CLI_OUTPUTS_H

#include "cli/client.h"

typedef struct gb_outputs gb_outputs;

/* Makes the directory if it is missing. Under sudo, what is made belongs to the invoking user. */
bool gb_outputs_open(const char *directory, gb_outputs **outputs, gb_error *err);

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

void gb_outputs_free(gb_outputs *outputs);
GB_DEFINE_AUTO(gb_outputs)

#endif
