/* The streamed call that runs a job's command. */
#ifndef GB_CLI_RUN_CALL_H
#define GB_CLI_RUN_CALL_H

#include "cli/run/job.h"

#define GB_COLLECTED_BYTES_MAX (64 << 20)

typedef struct gb_call_settings {
    json_t *arguments;        /* those that commands and processes share */
    uint64_t timeout_seconds; /* as they have it, or 0 */
    bool with_stdin, with_terminal;
    bool collect; /* put the output in the result as text, and not on our stdout and stderr */
} gb_call_settings;

/* A killed command is a result, and leaves our stderr at the start of a line. */
bool gb_call_command(gb_job *job, const gb_call_settings *settings, json_t **result, gb_error *err);

#endif
