/* Running a command in a run's sandbox, for the tools that do. */
#ifndef GB_WORKER_CALLS_COMMAND_H
#define GB_WORKER_CALLS_COMMAND_H

#include "worker/egress/consent.h"

/* As in gb_execute_options. */
typedef struct gb_command_bridge {
    gb_bridge_endpoint endpoint;
    bool (*prepare)(void *context, gb_error *err); /* when the command's turn has come */
    char *(*answer)(void *context, gb_bridge_call *call, const char *request, size_t size);
    void *context;
} gb_command_bridge;

/* A zero `timeout_seconds` or `maximum_output_bytes` is the default; a larger one is lowered. */
typedef struct gb_command_request {
    gb_command command;
    bool stream_stdin;               /* the keeper gets it elsewhere; needs a caller with a sink */
    bool base64;                     /* the encoding of the output in the result */
    gb_consent *consent;             /* from gb_consent_seek; NULL for no network */
    const gb_command_bridge *bridge; /* may be NULL */
} gb_command_request;

extern const gb_field gb_command_result_fields[];

/* Sets the request's input from a tool's stdin, stdin_base64 or stdin_stream. It borrows from the
 * arguments or from `decoded`. */
bool gb_command_read_input(const gb_run_call *call, const json_t *arguments, gb_buffer *decoded,
                           gb_command_request *request, gb_error *err);

/* Waits for the run's earlier commands, then runs this one at most once. */
bool gb_run_call_command(gb_run_call *call, const gb_command_request *request, json_t **result,
                         gb_error *err);

#endif
