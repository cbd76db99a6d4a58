#include "worker/calls/command.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "ports/values.h"
#include "worker/calls/excerpt.h"
#include "worker/calls/overflow.h"
#include "worker/calls/results.h"
#include "worker/calls/sandbox.h"
#include "worker/calls/stdin.h"
#include "worker/calls/tool.h"
#include "worker/calls/turns.h"
#include "worker/cluster/input.h"
#include "worker/cluster/peers.h"
#include "worker/egress/journal.h"
#include "worker/executors/roster.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define CEILING_BUDGETS 4 /* an unstreamed command dies at this many times the output budget */

static const gb_metric busy = {"glovebox_sandbox_busy_seconds_total", GB_COUNTER,
                               .help = "Time that sandboxes spent running commands."};

static const gb_field usage_fields[] = {
    {"cpu_ms", .type = GB_INTEGER},
    {"memory_peak_bytes", .type = GB_INTEGER},
    {0},
};

const gb_field gb_command_result_fields[] = {
    {"exit_code", GB_INTEGER, .about = "Null exactly when killed_by is set.", .nullable = true},
    {"stdout", .type = GB_STRING},
    {"stderr", .type = GB_STRING},
    {"stdout_truncated", .type = GB_BOOLEAN},
    {"stderr_truncated", .type = GB_BOOLEAN},
    {"output_artifacts", GB_OBJECT, .about = "All of each stream that was cut to an excerpt.",
     .members = gb_overflow_fields},
    {"timed_out", .type = GB_BOOLEAN},
    {"killed_by", GB_STRING, .nullable = true, .choices = gb_kill_reason_choices},
    {"duration_ms", .type = GB_INTEGER},
    GB_CHANGES_FIELDS,
    {"egress_refused", GB_ARRAY, .about = "Connections that the proxy refused, each once.",
     .element = &gb_refusal_field},
    {"workspace_fresh", GB_BOOLEAN, .about = "The sandbox is new, and earlier files are gone."},
    {"expires_at", GB_STRING, .about = "When the sandbox and its files will be destroyed."},
    {"usage", GB_OBJECT, .members = usage_fields},
    GB_TRUST_FIELD,
    {0},
};

/* Gives the least of the timeouts that the worker knows of. */
static bool fold_timeout(const gb_run_call *call, uint64_t asked, uint64_t *seconds, gb_error *err)
{
    const gb_run *run = &call->run;
    *seconds = GB_MIN(asked ? asked : UINT64_MAX, run->limits.wall_clock_seconds);
    if (!run->deadline_at_ms)
        return true;
    uint64_t left = (uint64_t)GB_MAX(run->deadline_at_ms - gb_wall_ms(), 0) / 1000;
    uint64_t least = call->worker->config->worker.deadline_floor_seconds;
    if (left < least)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the run's deadline is less than %" PRIu64 " s away, too near to start a "
                       "command: start a new run",
                       least);
    *seconds = GB_MIN(*seconds, left);
    return true;
}

static uint64_t output_limit(const gb_run_call *call, uint64_t asked)
{
    const gb_worker_config *config = &call->worker->config->worker;
    uint64_t usual = CEILING_BUDGETS * config->output_bytes;
    uint64_t cap = call->caller.sink ? config->stream_bytes : usual;
    return GB_MIN(asked ? asked : usual, cap);
}

/* gb_execute checks this too, but a sink is promised that the arguments were good. */
static bool check_directory(gb_run_call *call, const char *path, gb_error *err)
{
    if (!path || !*path || strcmp(path, ".") == 0)
        return true;
    GB_AUTO(gb_workspace) *workspace = NULL;
    GB_AUTO(gb_listing) *listing = NULL;
    if (!gb_run_call_workspace(call, &workspace, err))
        return false;
    if (gb_workspace_list(workspace, path, false, 1, &listing, err))
        return true;
    if (err->status == GB_NOT_FOUND)
        err->status = GB_TOOL_VALIDATION;
    return GB_WRAP(err, "working_directory");
}

bool gb_command_read_input(const gb_run_call *call, const json_t *arguments, gb_buffer *decoded,
                           gb_command_request *request, gb_error *err)
{
    const json_t *text = json_object_get(arguments, "stdin");
    const char *encoded = gb_member_text(arguments, "stdin_base64");
    request->stream_stdin = gb_member_flag(arguments, "stdin_stream");
    if (!!text + !!encoded + request->stream_stdin > 1)
        return GB_FAIL(err, GB_TOOL_VALIDATION,
                       "send only one of stdin, stdin_base64 and stdin_stream");
    if (request->stream_stdin && !call->caller.sink)
        return GB_FAIL(err, GB_TOOL_VALIDATION,
                       "stdin_stream needs a streamed call: send Accept: text/event-stream");
    if (encoded && !gb_decode_base64(encoded, strlen(encoded), decoded))
        return GB_FAIL(err, GB_TOOL_VALIDATION, "stdin_base64 is not base64");
    request->command.stdin_data = text ? json_string_value(text) : decoded->data;
    request->command.stdin_size = text ? json_string_length(text) : decoded->length;
    return true;
}

static bool open_stdin(gb_run_call *call, int *reading, gb_input_pump **pump, gb_error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot make a pipe for the input");
    *reading = ends[0];
    gb_run_call_offer_stdin(call, ends[1]);
    return !gb_peers_exist(call->worker->peers) || gb_input_pump_start(call, pump, err);
}

/* The context of the port's callbacks. */
typedef struct listeners {
    gb_journal *journal;
    const gb_command_bridge *bridge;
} listeners;

static char *pass_request(void *context, gb_bridge_call *call, const char *request, size_t size)
{
    const gb_command_bridge *bridge = ((listeners *)context)->bridge;
    return bridge->answer(bridge->context, call, request, size);
}

static bool pass_output(void *context, gb_stream stream, const void *data, size_t size)
{
    const gb_output_sink *sink = ((listeners *)context)->journal->call->caller.sink;
    return sink->write(sink->context, stream, data, size);
}

static void record_egress(void *context, const gb_egress_decision *decision)
{
    gb_journal *journal = ((listeners *)context)->journal;
    const gb_run_call *call = journal->call;
    gb_error err;
    if (gb_journal_record(journal, decision, &err))
        return;
    GB_LOG(GB_ERROR, "egress.not_stored", GB_TEXT("call", call->id),
           GB_TEXT("message", err.message));
    gb_cancel_fire(call->caller.cancel);
}

static bool attempt(gb_run_call *call, const gb_command_request *request,
                    const gb_execute_options *options, gb_result **result, gb_error *err)
{
    gb_command command = request->command;
    command.maximum_output_bytes = output_limit(call, command.maximum_output_bytes);
    gb_execution *port;
    return fold_timeout(call, command.timeout_seconds, &command.timeout_seconds, err) &&
           gb_roster_reach(call->worker->roster, &call->run, &port, err) &&
           (!request->consent || gb_consent_spend(call, request->consent, err)) &&
           gb_execute(port, &call->run.sandbox, &command, options, result, err);
}

static bool execute(gb_run_call *call, const gb_command_request *request, gb_journal *journal,
                    gb_result **result, gb_error *err)
{
    const gb_output_sink *sink = call->caller.sink;
    GB_AUTO_CLOSE int input = -1;
    GB_AUTO(gb_input_pump) *pump = NULL;
    uint64_t seconds;
    if (!gb_run_call_take_turn(call, GB_TURN_COMMAND, err) ||
        !fold_timeout(call, 0, &seconds, err) || !gb_run_call_provision(call, err) ||
        (sink && !check_directory(call, request->command.working_directory, err)) ||
        (request->stream_stdin && !open_stdin(call, &input, &pump, err)))
        return false;
    listeners context = {journal, request->bridge};
    gb_execute_options options = GB_INIT(
        gb_execute_options, .cancel = call->caller.cancel, .stream_stdin = input >= 0,
        .stdin_fd = input, .context = &context, .on_egress = record_egress,
        .grant = request->consent ? request->consent->grant : 0,
        .bridge = request->bridge ? &request->bridge->endpoint : NULL, .on_bridge = pass_request);
    if (sink) {
        options.on_output = pass_output;
        sink->start(sink->context);
    }
    /* Of all failures, only a lost workspace is tried again: it promises that nothing started. */
    return attempt(call, request, &options, result, err) ||
           (err->status == GB_WORKSPACE_LOST && gb_run_call_replace_sandbox(call, err) &&
            attempt(call, request, &options, result, err));
}

static json_t *describe(gb_run_call *call, const gb_result *result, bool base64)
{
    const gb_output *out = &result->standard_output, *errors = &result->standard_error;
    size_t budget = call->worker->config->worker.output_bytes;
    size_t out_share = gb_excerpt_share(budget, errors->length);
    size_t errors_share = gb_excerpt_share(budget, out->length);
    gb_overflow out_kept = gb_keep_overflow(call->worker, &call->run, "stdout", out, out_share);
    gb_overflow errors_kept =
        gb_keep_overflow(call->worker, &call->run, "stderr", errors, errors_share);
    // clang-format off
    return json_pack(
        "{s:o, s:o, s:o, s:b, s:b, s:{s:o, s:o}, s:b, s:s?, s:I, s:b, s:o, s:{s:I, s:I}}",
        "exit_code", call->killed_by ? json_null() : json_integer(result->exit_code),
        "stdout", gb_excerpt(out, out_share, out_kept.note, base64),
        "stderr", gb_excerpt(errors, errors_share, errors_kept.note, base64),
        "stdout_truncated", out->truncated || out->length > out_share,
        "stderr_truncated", errors->truncated || errors->length > errors_share,
        "output_artifacts", "stdout", out_kept.ref, "stderr", errors_kept.ref,
        "timed_out", call->killed_by == GB_KILL_TIMEOUT,
        "killed_by", gb_kill_reason_name(call->killed_by),
        "duration_ms", (json_int_t)result->duration_ms,
        "workspace_fresh", gb_run_call_report_fresh(call),
        "expires_at", gb_json_time(call->run.sandbox.expires_at_ms),
        "usage", "cpu_ms", (json_int_t)result->cpu_ms,
                 "memory_peak_bytes", (json_int_t)result->memory_peak_bytes);
    // clang-format on
}

bool gb_run_call_command(gb_run_call *call, const gb_command_request *request, json_t **result,
                         gb_error *err)
{
    GB_AUTO(gb_result) *ended = NULL;
    GB_AUTO_JOURNAL journal = {.call = call};
    if (!execute(call, request, &journal, &ended, err))
        return false;
    gb_kill_reason cause = call->cancelled_as;
    call->killed_by = ended->killed_by == GB_KILL_CANCELLED && cause ? cause : ended->killed_by;
    call->exit_code = ended->exit_code;
    gb_metric_add(call->worker->metrics, &busy, NULL, (double)ended->duration_ms / 1000);
    *result = describe(call, ended, request->base64);
    gb_report_changes(call, ended, *result);
    json_object_set_new(*result, "egress_refused", gb_journal_refused(&journal));
    return true;
}
