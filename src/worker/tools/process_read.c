#include "worker/calls/excerpt.h"
#include "worker/calls/processes.h"
#include "worker/calls/results.h"
#include "worker/calls/tool.h"
#include "worker/egress/journal.h"

#include <string.h>

#define WAIT_SECONDS 10 /* well within the time that an MCP client gives a call */
#define WAIT_SECONDS_MAX 300
#define CHARACTER_BYTES_MAX 4

static const char *const encodings[] = {"text", "base64", NULL};

static const gb_field argument_fields[] = {
    GB_PROCESS_ID_FIELD,
    {"cursor", GB_INTEGER, .about = "0 reads again from the start.", .optional = true,
     .maximum = INT64_C(1) << 53},
    {"wait_seconds", GB_INTEGER, .about = "The default is 10, and 0 does not wait.",
     .optional = true, .maximum = WAIT_SECONDS_MAX},
    {"output_encoding", GB_STRING, .about = "base64 gives the exact bytes.", .optional = true,
     .choices = encodings},
    {0},
};

static const gb_field result_fields[] = {
    {"stdout", .type = GB_STRING},
    {"stderr", .type = GB_STRING},
    {"cursor", GB_INTEGER, .about = "Where the next read goes on, in bytes of both streams."},
    {"dropped_bytes", GB_INTEGER, .about = "Output before this that is no longer kept."},
    {"state", GB_STRING, .about = "ended once it has ended and this is the last of its output.",
     .choices = gb_process_states},
    {"exit_code", GB_INTEGER, .about = "Null while it runs, and if killed_by is set.",
     .nullable = true},
    {"killed_by", GB_STRING, .nullable = true, .choices = gb_kill_reason_choices},
    GB_CHANGES_FIELDS,
    {"egress_refused", GB_ARRAY, .about = "Connections that the proxy has refused it, each once.",
     .element = &gb_refusal_field},
    GB_TRUST_FIELD,
    {0},
};

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    const char *encoding = gb_member_text(arguments, "output_encoding");
    bool base64 = encoding && strcmp(encoding, "base64") == 0;
    uint64_t budget = GB_MAX(call->worker->config->worker.output_bytes, CHARACTER_BYTES_MAX);
    gb_process_request request = {
        .cursor = gb_member_number(arguments, "cursor", GB_CURSOR_LAST_READ),
        .wait_ms = gb_member_number(arguments, "wait_seconds", WAIT_SECONDS) * 1000,
        .max_bytes = GB_MIN(budget, GB_PROCESS_OUTPUT_BYTES),
        .whole_characters = !base64,
    };
    GB_AUTO_PROCESS_LINK link = GB_NO_PROCESS_LINK;
    gb_execution *port;
    if (!gb_run_call_find_process(call, arguments, &port, &request, err) ||
        !gb_process_read(port, &call->run.sandbox, request, call->caller.cancel, &link, err))
        return false;
    /* A process whose lease has just ended must not be reported as running. */
    if ((!link.process.ended && !gb_run_call_check(call, err)) ||
        !gb_run_call_describe_process(call, &link, result, err))
        return false;
    json_object_update_new(
        *result, json_pack("{s:o, s:o, s:I}", "stdout",
                           gb_excerpt(&link.result->standard_output, SIZE_MAX, "", base64),
                           "stderr", gb_excerpt(&link.result->standard_error, SIZE_MAX, "", base64),
                           "dropped_bytes", (json_int_t)link.dropped_bytes));
    if (gb_run_call_is_awaited(call))
        gb_process_confirm(&link);
    return true;
}

const gb_tool gb_tool_process_read = {
    .name = "process.read",
    .description =
        "Returns what a process from process.start has printed since the last read, and whether it "
        "has ended. It waits for output or the end, so do not sleep between reads. Only the latest "
        "1 MiB is kept.",
    .scope = GB_SCOPE_SANDBOX_EXECUTE,
    .side_effect = "WORKSPACE_READ",
    .risk = "LOW",
    .idempotency = "READ_ONLY",
    .arguments = argument_fields,
    .result = result_fields,
    .run = run,
};
