/* Starts a job's command as a process, and joins it to our stdio, signals and terminal. */
#ifndef GB_CLI_ATTACH_ATTACH_H
#define GB_CLI_ATTACH_ATTACH_H

#include "cli/run/call.h"

/* As gb_call_command. The process is killed if we go first. */
bool gb_attach_process(gb_job *job, const gb_call_settings *settings, json_t **result,
                       gb_error *err);

/* The arguments of process.start. */
json_t *gb_process_arguments(const gb_call_settings *settings);

#endif
