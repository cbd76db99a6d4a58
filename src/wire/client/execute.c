/* The client's side of one command. */
#include "base/clock.h"
#include "base/error.h"
#include "wire/client/client.h"
#include "wire/client/results.h"
#include "wire/codec.h"

#include <errno.h>
#include <string.h>

#define HOLD_PATIENCE_MS 5000

struct gb_bridge_call {
    gb_link *link;
    gb_cancel *abandoned;
};

typedef struct exchange {
    gb_link link;
    gb_call *call;
    gb_result *result;
    json_t *reply;
    bool current;    /* the keeper has GB_FEATURE_PROCESSES */
    bool sent;       /* the command is on its way, and may have started */
    bool active;     /* it has shown that it started */
    bool cancelled;  /* by the caller */
    bool feeding;    /* stdin has not reached its end */
    bool done;       /* the result is whole */
    bool explained;  /* the keeper said why it failed */
    size_t credit;   /* for stdin */
    size_t fed;      /* of stdin_data */
    uint64_t output; /* bytes so far */
} exchange;

static void cancel(exchange *self)
{
    if (self->cancelled)
        return;
    self->cancelled = true;
    if (self->sent) {
        bool abandoned = self->current && !gb_call_is_awaited(self->call);
        gb_link_put(&self->link, abandoned ? GB_WIRE_ABANDON : GB_WIRE_CANCEL, 0, NULL, 0);
    } else {
        self->result->killed_by = GB_KILL_CANCELLED;
        self->done = true;
    }
}

static void end_stdin(exchange *self)
{
    gb_link_put(&self->link, GB_WIRE_END, 0, NULL, 0);
    self->feeding = false;
}

static void feed_from_memory(exchange *self)
{
    const gb_command *command = &self->call->command;
    while (self->credit && self->fed < command->stdin_size) {
        size_t size = GB_MIN(GB_MIN(self->credit, GB_CHUNK_SIZE), command->stdin_size - self->fed);
        gb_link_put(&self->link, GB_WIRE_DATA, 0, (const char *)command->stdin_data + self->fed,
                    size);
        self->fed += size;
        self->credit -= size;
    }
    if (self->fed == command->stdin_size)
        end_stdin(self);
}

static void feed_from_descriptor(exchange *self)
{
    ssize_t got = gb_link_put_from(&self->link, GB_WIRE_DATA, 0, self->call->options.stdin_fd,
                                   GB_MIN(self->credit, GB_CHUNK_SIZE));
    if (got > 0)
        self->credit -= (size_t)got;
    else if (got == 0 || errno != EAGAIN)
        end_stdin(self);
}

/* What the call asks for that takes GB_FEATURE_PROCESSES, or NULL. */
static const char *newer_field(const gb_call *call)
{
    const gb_command *command = &call->command;
    if (command->environment && *command->environment)
        return "a command's env";
    if (command->truncate_output)
        return "truncating output";
    return call->options.shared_stdin ? "stdin_stream" : NULL;
}

static bool take_turn(exchange *self, const gb_frame *frame, gb_error *err)
{
    gb_call *call = self->call;
    json_auto_t *turn = NULL;
    if (frame->size && !gb_wire_open(frame, GB_WIRE_TURN, &turn, err))
        return false;
    self->current = gb_wire_has_feature(json_object_get(turn, "features"), GB_FEATURE_PROCESSES);
    const char *needed = self->current ? NULL : newer_field(call);
    if (needed)
        return gb_client_lacks(GB_FEATURE_PROCESSES, err) || GB_WRAP(err, "%s", needed);
    if (call->cell && !gb_wire_has_feature(json_object_get(turn, "features"), GB_FEATURE_CELLS))
        return gb_client_lacks(GB_FEATURE_CELLS, err) || GB_WRAP(err, "running code in a context");
    if (!gb_call_take_turn(call, err))
        return false;
    if (call->options.broker && *call->options.broker->run_label &&
        !gb_wire_has_feature(json_object_get(turn, "features"), GB_FEATURE_RUN_GRANT))
        return gb_client_lacks(GB_FEATURE_RUN_GRANT, err) ||
               GB_WRAP(err, "a grant for the whole run");
    json_t *order = gb_order_encode(&call->command, &call->options);
    if (call->cell)
        gb_order_add_cell(order, call->cell);
    gb_wire_put(&self->link, GB_WIRE_REQUEST, order);
    self->sent = true;
    self->feeding = call->command.stdin_data || call->options.stream_stdin;
    if (!self->current)
        gb_call_started(call);
    return true;
}

static bool take_output(exchange *self, const gb_frame *frame, gb_error *err)
{
    self->output += frame->size;
    if (self->output > self->call->command.maximum_output_bytes)
        return GB_FAIL(err, GB_INTERNAL, "it sent more output than the limit");
    gb_stream stream = frame->kind == GB_WIRE_STDOUT ? GB_STDOUT : GB_STDERR;
    if (!gb_call_output(self->call, stream, frame->data, frame->size))
        cancel(self);
    return true;
}

static bool take_report(gb_cell *cell, const gb_frame *frame, gb_error *err)
{
    if (cell->report.length + frame->size > GB_CELL_REPORT_MAX)
        return GB_FAIL(err, GB_INTERNAL, "it sent more results than the limit");
    gb_buffer_append(&cell->report, frame->data, frame->size);
    return true;
}

static bool take_decision(exchange *self, const gb_frame *frame, gb_error *err)
{
    const gb_execute_options *options = &self->call->options;
    json_auto_t *message = NULL;
    gb_egress_event event = {0};
    if (!gb_wire_open(frame, GB_WIRE_DECISION, &message, err) ||
        !gb_decision_decode(message, &event, err))
        return false;
    if (options->broker && options->broker->on_event)
        options->broker->on_event(options->context, &event);
    else if (options->on_egress && !event.is_end)
        options->on_egress(options->context, &event.decision);
    return true;
}

void gb_bridge_hold(gb_bridge_call *call)
{
    gb_link_put(call->link, GB_WIRE_HOLD, 0, NULL, 0);
    gb_link_drain(call->link, gb_now_ms() + HOLD_PATIENCE_MS);
}

int gb_bridge_abandoned_fd(const gb_bridge_call *call)
{
    return gb_cancel_fd(call->abandoned);
}

static bool take_bridge_request(exchange *self, const gb_frame *frame, gb_error *err)
{
    const gb_execute_options *options = &self->call->options;
    GB_AUTO(gb_cancel) *abandoned = NULL;
    if (!gb_cancel_new(&abandoned, err) || !gb_cancel_on_hangup(abandoned, self->link.fd, err))
        return false;
    gb_bridge_call call = {&self->link, abandoned};
    GB_AUTO_FREE char *reply =
        self->cancelled ? NULL
                        : options->on_bridge(options->context, &call, frame->data, frame->size);
    if (reply && strlen(reply) <= GB_PROTOCOL_FRAME_MAX)
        gb_link_put(&self->link, GB_WIRE_BRIDGE, 0, reply, strlen(reply));
    else
        cancel(self);
    return true;
}

static bool take_frame(exchange *self, const gb_frame *frame, gb_error *err)
{
    uint32_t credit;
    bool was_active = self->active;
    self->active |= frame->kind != GB_WIRE_TURN && frame->kind != GB_WIRE_CREDIT &&
                    frame->kind != GB_WIRE_ERROR;
    if (self->current && self->active && !was_active)
        gb_call_started(self->call);
    if (frame->kind == GB_WIRE_TURN && !self->sent) {
        return take_turn(self, frame, err);
    } else if (frame->kind == GB_WIRE_CREDIT && gb_frame_number(frame, &credit)) {
        self->credit += credit;
    } else if (frame->kind == GB_WIRE_STDOUT || frame->kind == GB_WIRE_STDERR) {
        return take_output(self, frame, err);
    } else if (frame->kind == GB_WIRE_REPORT && self->call->cell) {
        return take_report(self->call->cell, frame, err);
    } else if (frame->kind == GB_WIRE_DECISION) {
        return take_decision(self, frame, err);
    } else if (frame->kind == GB_WIRE_BRIDGE && self->call->options.bridge) {
        return take_bridge_request(self, frame, err);
    } else if (frame->kind != GB_WIRE_STARTED || was_active) {
        self->explained = frame->kind == GB_WIRE_ERROR;
        if (!gb_result_take(frame, self->result, &self->reply, err))
            return false;
        self->done = self->reply;
    }
    return true;
}

static bool step(exchange *self, int64_t deadline, gb_error *err)
{
    const gb_execute_options *options = &self->call->options;
    if (self->feeding && !options->stream_stdin)
        feed_from_memory(self);
    gb_link_flush(&self->link);
    bool wants_stdin = self->feeding && options->stream_stdin && self->credit;
    struct pollfd watches[] = {
        gb_link_watch(&self->link, true),
        {.fd = self->cancelled ? -1 : gb_cancel_fd(options->cancel), .events = POLLIN},
        {.fd = wants_stdin ? options->stdin_fd : -1, .events = POLLIN},
    };
    if (poll(watches, GB_COUNT(watches), gb_poll_timeout(deadline)) == 0)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the executor stopped answering");
    if (watches[1].revents)
        cancel(self);
    if (watches[2].revents)
        feed_from_descriptor(self);
    if (watches[0].revents)
        gb_link_fill(&self->link);
    for (gb_frame frame; !self->done && gb_link_next(&self->link, &frame);)
        if (!take_frame(self, &frame, err))
            return false;
    return self->done || !self->link.ended ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the executor hung up");
}

/* Callers repeat a command after these, so they are not believed of one that has started. */
static bool denies_start(gb_status status)
{
    return status == GB_WORKSPACE_LOST || status == GB_EXECUTION_UNAVAILABLE ||
           status == GB_STORE_UNAVAILABLE;
}

bool gb_client_execute(gb_execution *port, const gb_handle *handle, gb_call *call,
                       gb_result *result, gb_error *err)
{
    exchange self = {.call = call, .result = result};
    int64_t deadline = gb_client_deadline(handle);
    bool fine =
        gb_client_connect((gb_client *)port, "execute", gb_client_about(handle), &self.link, err);
    while (fine && !self.done)
        fine = step(&self, deadline, err);
    if (fine && gb_call_is_awaited(call))
        gb_result_confirm(&self.link, self.reply);
    if (call->cell) {
        call->cell->began_context = json_is_true(json_object_get(self.reply, "began_context"));
        call->cell->context_lives = json_is_true(json_object_get(self.reply, "context_lives"));
    }
    json_decref(self.reply);
    gb_link_release(&self.link);
    if (fine || !self.sent || (self.explained && !(self.active && denies_start(err->status))))
        return fine;
    return GB_FAIL(err, GB_OUTCOME_UNKNOWN,
                   "contact with the sandbox was lost (%s): the command may have run, so check "
                   "before you repeat it",
                   err->message);
}
