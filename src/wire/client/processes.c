#include "wire/client/processes.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/json.h"
#include "wire/client/client.h"
#include "wire/client/results.h"
#include "wire/relay.h"

#include <string.h>

#define BATCH_MAX 1024
#define ANSWER_TIMEOUT_MS 5000
#define OFFER_TIMEOUT_MS 30000

void gb_process_link_release(gb_process_link *self)
{
    gb_link_release(&self->link);
    gb_process_info_release(&self->process);
    gb_result_free(GB_TAKE(self->result));
    json_decref(GB_TAKE(self->reply));
}

/* Takes the reference to `order`, which may be NULL. */
static bool begin(gb_execution *port, const gb_handle *handle, const char *op,
                  gb_process_request *request, json_t *order, gb_process_link *self, gb_error *err)
{
    GB_SET_STRING(request->op, op);
    json_auto_t *message = gb_process_request_encode(request);
    if (order)
        json_object_set_new(message, "order", order);
    if (request->tree)
        json_object_set_new(message, "path", gb_json_name(request->tree));
    if (!gb_is_client(port))
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the mechanism fake runs nothing, so it has no processes and no ports");
    self->deadline = gb_client_deadline(handle);
    if (!gb_client_connect((gb_client *)port, "processes", gb_client_about(handle), &self->link,
                           err))
        return false;
    gb_wire_put(&self->link, GB_WIRE_REQUEST, GB_TAKE(message));
    return true;
}

/* Gives a frame of kind 0 if `cancel` fires first. An ERROR frame fails as it says. */
static bool await(gb_process_link *self, const gb_cancel *cancel, gb_frame *frame, gb_error *err)
{
    gb_link *link = &self->link;
    for (gb_link_flush(link); !gb_link_next(link, frame); gb_link_flush(link)) {
        struct pollfd watches[] = {gb_link_watch(link, true),
                                   {.fd = gb_cancel_fd(cancel), .events = POLLIN}};
        if (link->ended || poll(watches, GB_COUNT(watches), gb_poll_timeout(self->deadline)) == 0)
            return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the executor %s: try again",
                           link->ended ? "hung up" : "did not answer in time");
        if (watches[1].revents) {
            *frame = (gb_frame){0};
            return true;
        }
        gb_link_fill(link);
    }
    json_t *never;
    self->explained = frame->kind == GB_WIRE_ERROR;
    if (!self->explained || gb_wire_open(frame, GB_WIRE_REPLY, &never, err))
        return frame->kind || GB_FAIL(err, GB_INTERNAL, "a frame has no kind");
    if (strcmp(err->message, "the executor has no such operation") == 0)
        gb_client_lacks(GB_FEATURE_PROCESSES, err);
    return false;
}

static bool read_position(gb_process_link *self, json_t *reply, gb_error *err)
{
    json_int_t cursor = json_integer_value(json_object_get(reply, "cursor"));
    json_int_t dropped = json_integer_value(json_object_get(reply, "dropped_bytes"));
    self->cursor = (uint64_t)GB_MAX(cursor, 0);
    self->dropped_bytes = (uint64_t)GB_MAX(dropped, 0);
    return gb_process_info_decode(json_object_get(reply, "process"), &self->process, err);
}

static bool expect_process(gb_process_link *self, gb_error *err)
{
    json_auto_t *reply = NULL;
    gb_frame frame;
    return await(self, NULL, &frame, err) && gb_wire_open(&frame, GB_WIRE_REPLY, &reply, err) &&
           read_position(self, reply, err);
}

bool gb_process_start(gb_execution *port, const gb_handle *handle, gb_process_request request,
                      const gb_command *command, unsigned grant, gb_process_link *self,
                      gb_error *err)
{
    gb_command checked = *command;
    checked.maximum_output_bytes = INT64_MAX;
    if (!gb_command_check(&checked, err))
        return false;
    checked.working_directory = gb_path_from_root(checked.working_directory);
    gb_execute_options options = {.stream_stdin = true, .grant = grant, .broker = request.broker};
    if (!begin(port, handle, "start", &request, gb_order_encode(&checked, &options), self, err))
        return false;
    return expect_process(self, err) ||
           (!self->explained &&
            GB_FAIL(err, GB_OUTCOME_UNKNOWN,
                    "contact with the sandbox was lost: the process may have started, so look at "
                    "process.list before you repeat it"));
}

bool gb_process_attach(gb_execution *port, const gb_handle *handle, gb_process_request request,
                       gb_process_link *self, gb_error *err)
{
    return begin(port, handle, "attach", &request, NULL, self, err) && expect_process(self, err);
}

static bool take_credit(gb_process_link *self, const gb_frame *frame, gb_error *err)
{
    uint32_t credit;
    return (gb_frame_number(frame, &credit) && (self->credit += credit) <= GB_STREAM_WINDOW) ||
           GB_FAIL(err, GB_INTERNAL, "it gave too much credit");
}

bool gb_process_take(gb_process_link *self, const gb_frame *frame, gb_error *err)
{
    if (frame->kind == GB_WIRE_CREDIT)
        return take_credit(self, frame, err);
    if (self->reply)
        return GB_FAIL(err, GB_INTERNAL, "it went on after its result");
    if (!self->result)
        self->result = gb_alloc(sizeof *self->result);
    return gb_result_take(frame, self->result, &self->reply, err) &&
           (!self->reply || read_position(self, self->reply, err));
}

static void take_output(gb_buffer *collected, gb_output *output)
{
    output->length = collected->length;
    output->data = gb_buffer_take(collected);
}

bool gb_process_read(gb_execution *port, const gb_handle *handle, gb_process_request request,
                     const gb_cancel *cancel, gb_process_link *self, gb_error *err)
{
    GB_AUTO_BUFFER out = {0};
    GB_AUTO_BUFFER errors = {0};
    if (!begin(port, handle, "read", &request, NULL, self, err))
        return false;
    for (gb_frame frame; !self->reply;) {
        if (!await(self, cancel, &frame, err))
            return false;
        if (!frame.kind) {
            gb_link_put(&self->link, GB_WIRE_CANCEL, 0, NULL, 0);
            cancel = NULL;
        } else if (frame.kind != GB_WIRE_STDOUT && frame.kind != GB_WIRE_STDERR) {
            if (!gb_process_take(self, &frame, err))
                return false;
        } else if (out.length + errors.length + frame.size > request.max_bytes) {
            return GB_FAIL(err, GB_INTERNAL, "it sent more output than was asked for");
        } else {
            gb_buffer_append(frame.kind == GB_WIRE_STDOUT ? &out : &errors, frame.data, frame.size);
        }
    }
    take_output(&out, &self->result->standard_output);
    take_output(&errors, &self->result->standard_error);
    return true;
}

void gb_process_confirm(gb_process_link *self)
{
    gb_result_confirm(&self->link, self->reply);
}

bool gb_process_open_input(gb_execution *port, const gb_handle *handle, gb_process_request request,
                           gb_process_link *self, gb_error *err)
{
    return begin(port, handle, "write", &request, NULL, self, err) && expect_process(self, err);
}

/* Takes CREDIT, or the REPLY that ends the input. */
static bool await_progress(gb_process_link *self, const gb_cancel *cancel, gb_error *err)
{
    gb_frame frame;
    if (!await(self, cancel, &frame, err) || !frame.kind)
        return GB_FAIL(err, GB_OUTCOME_UNKNOWN,
                       "the process has not taken all of the input: it may not be reading");
    if (frame.kind == GB_WIRE_CREDIT)
        return take_credit(self, &frame, err);
    if (!gb_wire_open(&frame, GB_WIRE_REPLY, &self->reply, err))
        return false;
    json_int_t count = json_integer_value(json_object_get(self->reply, "byte_count"));
    self->byte_count = (uint64_t)GB_MAX(count, 0);
    self->input_refused = true;
    return true;
}

bool gb_process_send(gb_process_link *self, const char *data, size_t size, const gb_cancel *cancel,
                     gb_error *err)
{
    for (size_t part; size && !self->input_refused; data += part, size -= part) {
        part = GB_MIN(GB_MIN(size, self->credit), GB_CHUNK_SIZE);
        self->credit -= part;
        if (part)
            gb_link_put(&self->link, GB_WIRE_DATA, 0, data, part);
        else if (!await_progress(self, cancel, err))
            return false;
    }
    /* The keeper reads all that it gave credit for. */
    gb_link_drain(&self->link, self->deadline);
    return true;
}

bool gb_process_finish_input(gb_process_link *self, const gb_cancel *cancel, gb_error *err)
{
    gb_link_put(&self->link, GB_WIRE_ACK, 0, NULL, 0);
    while (!self->input_refused)
        if (!await_progress(self, cancel, err))
            return false;
    return true;
}

bool gb_process_list(gb_execution *port, const gb_handle *handle,
                     void (*visit)(void *context, const gb_process_info *process), void *context,
                     gb_error *err)
{
    GB_AUTO_PROCESS_LINK self = GB_NO_PROCESS_LINK;
    if (!begin(port, handle, "list", &(gb_process_request){0}, NULL, &self, err))
        return false;
    gb_frame frame;
    for (size_t count = 0; await(&self, NULL, &frame, err); count++) {
        json_auto_t *item = NULL;
        if (frame.kind != GB_WIRE_ITEM || count == GB_PROCESSES_KEPT_MAX)
            return gb_wire_open(&frame, GB_WIRE_REPLY, &item, err);
        if (!gb_wire_open(&frame, GB_WIRE_ITEM, &item, err) ||
            !gb_process_info_decode(item, &self.process, err))
            return false;
        visit(context, &self.process);
    }
    return false;
}

/* An operation that has no arguments, and is answered at once. */
static bool ask(gb_execution *port, const gb_handle *handle, const char *op, gb_process_link *self,
                gb_error *err)
{
    gb_frame frame;
    if (!begin(port, handle, op, &(gb_process_request){0}, NULL, self, err))
        return false;
    self->deadline = gb_now_ms() + ANSWER_TIMEOUT_MS;
    bool answered = await(self, NULL, &frame, err);
    self->deadline = gb_client_deadline(handle);
    json_decref(GB_TAKE(self->reply));
    return answered && gb_wire_open(&frame, GB_WIRE_REPLY, &self->reply, err);
}

bool gb_process_read_usage(gb_execution *port, const gb_handle *handle, gb_process_link *self,
                           gb_error *err)
{
    return ask(port, handle, "usage", self, err);
}

bool gb_process_interrupt(gb_execution *port, const gb_handle *handle, gb_error *err)
{
    GB_AUTO_PROCESS_LINK self = GB_NO_PROCESS_LINK;
    return ask(port, handle, "interrupt", &self, err);
}

bool gb_process_open_decisions(gb_execution *port, const gb_handle *handle, gb_process_link *self,
                               gb_error *err)
{
    return ask(port, handle, "decisions", self, err);
}

bool gb_process_follow_decisions(gb_process_link *self, gb_decisions_sink *store, void *context,
                                 const gb_cancel *cancel, gb_error *err)
{
    GB_AUTO_BUFFER batch = {0};
    for (gb_frame frame; await(self, cancel, &frame, err);) {
        json_auto_t *message = NULL;
        gb_egress_event decision = {0};
        size_t count = batch.length / sizeof decision;
        if (frame.kind == GB_WIRE_DECISION && count < BATCH_MAX) {
            if (!gb_wire_open(&frame, GB_WIRE_DECISION, &message, err) ||
                !gb_decision_decode(message, &decision, err))
                return false;
            gb_buffer_append(&batch, &decision, sizeof decision);
        } else if (frame.kind == GB_WIRE_END) {
            if (!gb_wire_open(&frame, GB_WIRE_END, &message, err) ||
                !read_position(self, message, err) ||
                !store(context, &self->process, (const void *)batch.data, count, err))
                return false;
            gb_buffer_truncate(&batch, 0);
            gb_link_put(&self->link, GB_WIRE_ACK, 0, NULL, 0);
        } else {
            return !frame.kind || gb_wire_open(&frame, GB_WIRE_REPLY, &message, err);
        }
    }
    return false;
}

bool gb_brokered_offer(gb_execution *port, const gb_handle *handle, const char *id, bool first,
                       const gb_cancel *cancel, gb_process_link *self, gb_error *err)
{
    gb_process_request request = {.attach = first};
    gb_frame frame;
    GB_SET_STRING(request.id, id);
    if (!begin(port, handle, "accept", &request, NULL, self, err))
        return false;
    self->deadline = gb_now_ms() + OFFER_TIMEOUT_MS;
    bool answered = await(self, cancel, &frame, err);
    self->deadline = gb_client_deadline(handle);
    if (!answered && err->status == GB_EXECUTION_REJECTED)
        return gb_client_lacks("broker", err);
    return answered && gb_wire_open(&frame, GB_WIRE_REPLY, &self->reply, err);
}

bool gb_brokered_accept(gb_process_link *self, const gb_cancel *cancel, char id[GB_ID_SIZE],
                        gb_error *err)
{
    json_auto_t *item = NULL;
    gb_frame frame;
    *id = '\0';
    if (!await(self, cancel, &frame, err))
        return false;
    if (frame.kind != GB_WIRE_ITEM)
        return true;
    self->link.frame_max = 2 * GB_CHUNK_SIZE;
    if (!gb_wire_open(&frame, GB_WIRE_ITEM, &item, err))
        return false;
    const char *named = gb_json_string(json_object_get(item, "id"));
    return (named && gb_is_id(named) && gb_set_string(id, GB_ID_SIZE, named)) ||
           GB_FAIL(err, GB_INTERNAL, "it named no grant");
}

static bool open_stream(gb_execution *port, const gb_handle *handle, const char *op,
                        gb_process_request *request, gb_link *link, gb_error *err)
{
    GB_AUTO_PROCESS_LINK self = GB_NO_PROCESS_LINK;
    gb_frame frame;
    if (!begin(port, handle, op, request, NULL, &self, err) || !await(&self, NULL, &frame, err) ||
        !gb_wire_open(&frame, GB_WIRE_REPLY, &self.reply, err))
        return false;
    *link = self.link;
    link->frame_max = 2 * GB_CHUNK_SIZE;
    self.link = gb_link_over(-1, 0);
    return true;
}

bool gb_port_connect(gb_execution *port, const gb_handle *handle, uint16_t number, gb_link *link,
                     gb_error *err)
{
    return open_stream(port, handle, "connect", &(gb_process_request){.port = number}, link, err);
}

bool gb_fs_connect(gb_execution *port, const gb_handle *handle, bool writes, const char *tree,
                   gb_link *link, gb_error *err)
{
    return open_stream(port, handle, writes ? "fs_write" : "fs",
                       &(gb_process_request){.tree = tree}, link, err);
}
