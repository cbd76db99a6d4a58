/* The streamed call that runs a job's command. */
#ifndef GB_CLI_RUN_CALL_H
#define GB_CLI_RUN_CALL_H

#include "cli/run/job.h"

/* A killed command is a result, and leaves our stderr at the start of a line. */
bool gb_call_command(gb_job *job, const gb_call_settings *settings, json_t **result, gb_error *err);

#endif
