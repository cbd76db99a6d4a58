/* Turns a command's result into our exit code, and explains a kill. */
#ifndef GB_CLI_RUN_VERDICT_H
#define GB_CLI_RUN_VERDICT_H

#include "cli/run/job.h"

#define GB_EXIT_TIMEOUT 124
#define GB_EXIT_OWN_FAILURE 125
#define GB_EXIT_KILLED 137

/* Whether anything will be printed about a result, which is NULL after a failure. */
bool gb_verdict_has_words(const json_t *result);

/* It prints a line on stderr for each refused host and each event of the sandbox. For a killed
 * command it says why, and what would change that. */
bool gb_verdict(const gb_job *job, const gb_call_settings *settings, const json_t *result,
                int *exit_code, gb_error *err);

#endif
