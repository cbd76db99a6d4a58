#include "worker/calls/command.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "ports/values.h"
#include "worker/calls/excerpt.h"
#include "worker/calls/list.h"
#include "worker/calls/sandbox.h"
#include "worker/calls/turns.h"
#include "worker/egress/broker/broker.h"
#include "worker/egress/followers.h"
#include "worker/executors/roster.h"
#include "worker/runs/placements.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define CEILING_BUDGETS 4 /* an unstreamed command dies at this many times the output budget */

static const gb_metric busy = {"glovebox_sandbox_busy_seconds_total", GB_COUNTER,
                               .help = "Time that sandboxes spent running commands."};

const char *const gb_output_limit_actions[] = {"kill", "truncate", NULL};

const gb_field gb_command_usage_fields[] = {
    {"cpu_ms", .type = GB_INTEGER},
    {"memory_peak_bytes", .type = GB_INTEGER},
    {0},
};

const gb_field gb_command_result_fields[] = {
    GB_COMMAND_RESULT_FIELDS,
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

bool gb_command_truncates(const json_t *arguments)
{
    const char *action = gb_member_text(arguments, "on_output_limit");
    return action && strcmp(action, "truncate") == 0;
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

/* The context of the port's callbacks. */
typedef struct execution {
    gb_run_call *call;
    const gb_command_request *request;
    gb_journal journal;
    gb_broker_grant brokered;
    gb_broker_listener *listener;
} execution;

static void release(execution *self)
{
    gb_journal_release(&self->journal);
    gb_broker_grant_release(&self->brokered);
}

static void record_egress(void *context, const gb_egress_event *event)
{
    execution *self = context;
    gb_journal_detail detail = {.traffic = event->traffic};
    gb_error err;
    if (event->is_end) {
        gb_journal_finish(&self->journal, &detail);
    } else if (!gb_journal_record(&self->journal, &event->decision, &detail, &err)) {
        GB_LOG(GB_ERROR, "egress.not_stored", GB_TEXT("call", self->call->id),
               GB_TEXT("message", err.message));
        gb_calls_cancel_one(self->call->worker->calls, self->call->id);
    }
}

/* The run's grant outlasts the call, so the sandbox's follower serves it, as it does a process's.
 */
static bool share_run_grant(execution *self, gb_error *err)
{
    const gb_run_call *call = self->call;
    gb_broker_order *order = &self->brokered.order;
    snprintf(order->run_label, sizeof order->run_label, "%s %s", call->id, call->tool);
    GB_SET_STRING(order->id, "run"); /* so that the sandbox has one row, and not one a command */
    return gb_broker_grant_store(call->worker->db, &call->run.sandbox, &self->brokered, err) &&
           gb_followers_follow(call->worker->followers, &call->run, err);
}

static bool prepare_grant(execution *self, gb_error *err)
{
    const gb_consent *consent = self->request->consent;
    const gb_run_call *call = self->call;
    gb_execution *port;
    if (!gb_broker_grant_make(call, consent->grant, consent->credentials, &self->brokered, err))
        return false;
    self->brokered.order.on_event = record_egress;
    /* The fake runs nothing that could stay behind. */
    if (consent->is_the_runs && call->worker->config->sandbox.mechanism != GB_MECHANISM_FAKE)
        return share_run_grant(self, err);
    return !self->brokered.order.hosts.count ||
           (gb_roster_reach(call->worker->roster, &call->run, &port, err) &&
            gb_broker_listen(call->worker->broker, port, &call->run.sandbox, &self->brokered,
                             &self->listener, err));
}

/* The broker's threads and the follower store their refusals themselves. */
static json_t *refusals_of(const execution *self)
{
    const gb_run_call *call = self->call;
    const gb_broker_order *order = &self->brokered.order;
    json_t *stored;
    gb_error ignored;
    return (order->hosts.count || *order->run_label) &&
                   gb_journal_find_refused(call->worker->db, call->run.id, call->id, &stored,
                                           &ignored)
               ? stored
               : gb_journal_refused(&self->journal);
}

/* The wait may have been long, so this looks at the lease, the deadline and the approval again. */
static bool take_turn(void *context, uint64_t *timeout_seconds, gb_error *err)
{
    execution *self = context;
    const gb_command_request *request = self->request;
    gb_run_call *call = self->call;
    gb_run_call_give_turns(call, GB_TURN_ENTRY);
    gb_run known = call->run;
    if (!gb_run_call_refresh(call, err))
        return false;
    /* A sandbox that was left on a silent executor lives on, and must run nothing more. */
    if (strcmp(call->run.sandbox.environment_id, known.sandbox.environment_id) != 0 ||
        gb_run_sandbox_state(&call->run) == GB_SANDBOX_ABANDONED) {
        call->run = known;
        return GB_FAIL(err, GB_WORKSPACE_LOST, "the run has given up its sandbox");
    }
    return gb_run_call_mark_running(call, err) &&
           fold_timeout(call, *timeout_seconds, timeout_seconds, err) &&
           (!request->bridge || request->bridge->prepare(request->bridge->context, err)) &&
           (!request->consent ||
            (prepare_grant(self, err) && gb_consent_spend(call, request->consent, err)));
}

static void start_output(void *context)
{
    const gb_output_sink *sink = ((execution *)context)->call->caller.sink;
    sink->start(sink->context);
}

static bool pass_output(void *context, gb_stream stream, const void *data, size_t size)
{
    const gb_caller *caller = &((execution *)context)->call->caller;
    if (caller->sink->write(caller->sink->context, stream, data, size))
        return true;
    gb_cancel_fire(caller->cancel);
    return false;
}

static char *pass_request(void *context, gb_bridge_call *call, const char *request, size_t size)
{
    const gb_command_bridge *bridge = ((execution *)context)->request->bridge;
    return bridge->answer(bridge->context, call, request, size);
}

static bool is_awaited(void *context)
{
    return gb_run_call_is_awaited(((execution *)context)->call);
}

static bool attempt(execution *self, const gb_command *command, gb_result **result, gb_error *err)
{
    gb_run_call *call = self->call;
    const gb_command_request *request = self->request;
    gb_execute_options options =
        GB_INIT(gb_execute_options, .context = self, .cancel = call->caller.cancel,
                .on_turn = take_turn, .on_start = call->caller.sink ? start_output : NULL,
                .on_output = call->caller.sink ? pass_output : NULL, .is_awaited = is_awaited,
                .shared_stdin = request->stream_stdin,
                .grant = request->consent ? request->consent->grant : 0,
                .bridge = request->bridge ? &request->bridge->endpoint : NULL,
                .on_bridge = pass_request, .broker = &self->brokered.order);
    gb_handle sandbox = call->run.sandbox;
    gb_execution *port;
    bool done = gb_roster_reach(call->worker->roster, &call->run, &port, err) &&
                gb_execute_cell(port, &sandbox, command, &options, request->cell, result, err);
    gb_broker_listener_free(GB_TAKE(self->listener));
    return done;
}

/* Until there is a keeper to queue them, commands line up here. The first counts as running, so
 * that it can be interrupted while its sandbox is made. */
static bool await_sandbox(gb_run_call *call, gb_error *err)
{
    const char *id = call->run.sandbox.environment_id;
    return (*id && !gb_run_call_sees_turn(call, GB_TURN_ENTRY)) ||
           (gb_run_call_take_turn(call, GB_TURN_ENTRY, err) && gb_run_call_refresh(call, err) &&
            (*id || (gb_run_call_mark_running(call, err) && gb_run_call_provision(call, err))));
}

static bool execute(execution *self, const gb_command *command, gb_result **result, gb_error *err)
{
    gb_run_call *call = self->call;
    uint64_t seconds;
    if (!fold_timeout(call, 0, &seconds, err) || !await_sandbox(call, err))
        return false;
    /* Of all failures, only a lost workspace is tried again: it promises that nothing started. */
    if (!attempt(self, command, result, err) &&
        !(gb_run_call_recover(call, err) && attempt(self, command, result, err)))
        return false;
    /* One that was cancelled while it waited has no result to show. */
    return call->turns & GB_TURN_COMMAND || gb_run_call_check(call, err);
}

/* Puts the end of what was dropped, `limit` bytes at most, after the output that was kept. */
static void add_tail(execution *self, gb_stream stream, gb_output *output, const gb_output *tail,
                     uint64_t limit)
{
    if (!tail->length)
        return;
    size_t skipped = tail->length - GB_MIN(tail->length, limit);
    output->truncated = tail->truncated || skipped;
    while (output->truncated && !self->request->base64 && skipped + 1 < tail->length &&
           (tail->data[skipped] & 0xc0) == 0x80)
        skipped++;
    GB_AUTO_BUFFER joined = {0};
    gb_buffer_append(&joined, output->data, output->length);
    if (output->truncated)
        gb_buffer_append_text(&joined,
                              "\n[... output past maximum_output_bytes was dropped ...]\n");
    gb_buffer_append(&joined, tail->data + skipped, tail->length - skipped);
    if (self->call->caller.sink) {
        pass_output(self, stream, joined.data, joined.length);
        return;
    }
    free(output->data);
    output->length = joined.length;
    output->data = gb_buffer_take(&joined);
}

static json_t *describe(gb_run_call *call, const gb_result *result, bool base64)
{
    const gb_output *out = &result->standard_output, *errors = &result->standard_error;
    bool fresh = gb_run_call_report_fresh(call); /* before the next command can */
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
        "workspace_fresh", fresh,
        "expires_at", gb_json_time(call->run.sandbox.expires_at_ms),
        "usage", "cpu_ms", (json_int_t)result->cpu_ms,
                 "memory_peak_bytes", (json_int_t)result->memory_peak_bytes);
    // clang-format on
}

bool gb_run_call_command(gb_run_call *call, const gb_command_request *request, json_t **result,
                         gb_error *err)
{
    GB_AUTO(gb_result) *ended = NULL;
    GB_CLEANUP(release) execution self = {call, request, .journal.call = call};
    gb_command command = request->command;
    uint64_t limit = command.maximum_output_bytes =
        output_limit(call, command.maximum_output_bytes);
    if (!execute(&self, &command, &ended, err))
        return false;
    add_tail(&self, GB_STDOUT, &ended->standard_output, &ended->standard_output_tail, limit);
    add_tail(&self, GB_STDERR, &ended->standard_error, &ended->standard_error_tail, limit);
    gb_kill_reason cause = call->cancelled_as;
    call->killed_by = ended->killed_by == GB_KILL_CANCELLED && cause ? cause : ended->killed_by;
    call->exit_code = ended->exit_code;
    gb_metric_add(call->worker->metrics, &busy, NULL, (double)ended->duration_ms / 1000);
    *result = describe(call, ended, request->base64);
    gb_report_changes(call, ended, *result);
    json_object_set_new(*result, "egress_refused", refusals_of(&self));
    return true;
}
