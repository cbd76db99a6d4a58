/* Running a command in a run's sandbox, for the tools that do. */
#ifndef GB_WORKER_COMMAND_H
#define GB_WORKER_COMMAND_H

#include "worker/egress/consent.h"

/* A zero `timeout_seconds` or `maximum_output_bytes` is the default; a larger one is lowered. */
typedef struct gb_command_request {
    gb_command command;
    bool stream_stdin;   /* wait for gb_calls_take_stdin; needs a caller with a sink */
    bool base64;         /* the encoding of the output in the result */
    gb_consent *consent; /* from gb_consent_seek; NULL for no network */
} gb_command_request;

extern const gb_field gb_command_result_fields[];

/* Waits for the run's earlier commands, then runs this one at most once. */
bool gb_run_call_command(gb_run_call *call, const gb_command_request *request, json_t **result,
                         gb_error *err);

#endif
