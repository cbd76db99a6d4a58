/* Running a command in a run's sandbox, for the tools that do. */
#ifndef GB_WORKER_CALLS_COMMAND_H
#define GB_WORKER_CALLS_COMMAND_H

#include "ports/cell.h"
#include "worker/calls/overflow.h"
#include "worker/calls/results.h"
#include "worker/calls/tool.h"
#include "worker/egress/consent.h"
#include "worker/egress/journal.h"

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
    gb_cell *cell;                   /* NULL unless a context is to run it */
} gb_command_request;

extern const gb_field gb_command_result_fields[], gb_command_usage_fields[];

// clang-format off
#define GB_COMMAND_RESULT_FIELDS                                                                   \
    {"exit_code", GB_INTEGER, .about = "Null exactly when killed_by is set.", .nullable = true},   \
    {"stdout", .type = GB_STRING},                                                                 \
    {"stderr", .type = GB_STRING},                                                                 \
    {"stdout_truncated", .type = GB_BOOLEAN},                                                      \
    {"stderr_truncated", .type = GB_BOOLEAN},                                                      \
    {"output_artifacts", GB_OBJECT, .about = "All of each stream that was cut to an excerpt.",     \
     .members = gb_overflow_fields},                                                               \
    {"timed_out", .type = GB_BOOLEAN},                                                             \
    {"killed_by", GB_STRING, .nullable = true, .choices = gb_kill_reason_choices},                 \
    {"duration_ms", .type = GB_INTEGER},                                                           \
    GB_CHANGES_FIELDS,                                                                             \
    {"egress_refused", GB_ARRAY, .about = "Connections that the proxy refused, each once.",        \
     .element = &gb_refusal_field},                                                                \
    {"workspace_fresh", GB_BOOLEAN, .about = "The sandbox is new, and earlier files are gone."},   \
    {"expires_at", GB_STRING, .about = "When the sandbox and its files will be destroyed."},       \
    {"usage", GB_OBJECT, .members = gb_command_usage_fields},                                      \
    GB_TRUST_FIELD
// clang-format on

/* The choices of a tool's on_output_limit, and whether its arguments have the second. */
extern const char *const gb_output_limit_actions[];
bool gb_command_truncates(const json_t *arguments);

/* Sets the request's input from a tool's stdin, stdin_base64 or stdin_stream. It borrows from the
 * arguments or from `decoded`. */
bool gb_command_read_input(const gb_run_call *call, const json_t *arguments, gb_buffer *decoded,
                           gb_command_request *request, gb_error *err);

/* Waits for the run's earlier commands, then runs this one at most once. */
bool gb_run_call_command(gb_run_call *call, const gb_command_request *request, json_t **result,
                         gb_error *err);

#endif
