/* A sandbox is moved past its hard cap only while it has no call in flight. So near the cap, all
 * its followers leave at the same moments, and then attach again where they were. */
#include "worker/fronts/e2b/follow.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "worker/calls/admission.h"
#include "worker/runs/keeping.h"

#include <inttypes.h>
#include <string.h>

#define CALL_NAME "process.attach"
#define LEAVE_EVERY_MS 5000
#define AWAY_MS 1500

typedef struct follower {
    gb_http_request *request;
    gb_event_stream *stream;
    gb_process_link *process;
    gb_run_call *call;
    uint64_t cursor;
    bool has_started, is_done;
} follower;

/* Takes `content`. */
static bool send_event(follower *self, const char *kind, json_t *content)
{
    if (!gb_e2b_send(self->stream, json_pack("{s:{s:o}}", "event", kind, content)))
        self->is_done = true;
    return !self->is_done;
}

static bool send_output(follower *self, bool is_stderr, const char *data, size_t size)
{
    GB_AUTO_BUFFER encoded = {0};
    gb_append_base64(&encoded, data, size);
    const char *name = self->process->process.has_terminal ? "pty"
                       : is_stderr                         ? "stderr"
                                                           : "stdout";
    return !size ||
           send_event(self, "data",
                      json_pack("{s:o}", name, json_stringn_nocheck(encoded.data, encoded.length)));
}

static void send_notice(follower *self, const char *lines)
{
    send_output(self, true, lines, strlen(lines));
}

/* Python's errors show a command's stderr, and JavaScript's its `error`, so a kill is told in both.
 */
static bool send_end(follower *self, gb_error *err)
{
    json_auto_t *result = NULL;
    const gb_process_info *process = &self->process->process;
    if (!gb_run_call_describe_process(self->call, self->process, &result, err) ||
        (process->killed_by && !gb_run_call_refresh(self->call, err)))
        return false;
    gb_process_confirm(self->process);
    GB_AUTO_FREE char *kill = gb_e2b_describe_kill(result);
    int code = kill ? -1 : process->exit_code;
    GB_AUTO_FREE char *events = gb_e2b_describe_events(result, code != 0);
    GB_AUTO_FREE char *notices = kill ? gb_format("%s%s\n", events, kill) : gb_copy_string(events);
    send_notice(self, notices);
    if (process->killed_by == GB_KILL_TIMEOUT) {
        gb_error_set(err, GB_EXECUTION_REJECTED, "%s", kill);
        return gb_e2b_fail_as(self->request, "deadline_exceeded");
    }
    GB_AUTO_FREE char *status = kill ? gb_copy_string(kill) : gb_format("exit status %d", code);
    if (send_event(self, "end",
                   json_pack("{s:i, s:b, s:s, s:s*}", "exitCode", code, "exited", !kill, "status",
                             status, "error", code ? status : NULL)))
        gb_e2b_send_end(self->stream);
    return self->is_done = true;
}

static bool pass_frames(follower *self, gb_error *err)
{
    gb_process_link *process = self->process;
    for (gb_frame frame;
         !self->is_done && !process->reply && gb_link_next(&process->link, &frame);) {
        bool is_output = frame.kind == GB_WIRE_STDOUT || frame.kind == GB_WIRE_STDERR;
        if (!is_output && !gb_process_take(process, &frame, err))
            return false;
        if (is_output && send_output(self, frame.kind == GB_WIRE_STDERR, frame.data, frame.size))
            self->cursor += frame.size;
    }
    return true;
}

static int64_t time_to_leave(const gb_handle *sandbox)
{
    int64_t now = gb_wall_ms(), first = sandbox->expires_at_ms - gb_keep_margin_ms(sandbox);
    int64_t next = now < first ? first : now + LEAVE_EVERY_MS - (now - first) % LEAVE_EVERY_MS;
    return gb_now_ms() + next - now;
}

/* Returns at the end, or when it is time to leave. */
static bool relay(follower *self, gb_error *err)
{
    gb_link *link = &self->process->link;
    const gb_cancel *cancel = self->call->caller.cancel;
    for (int64_t leave_at = time_to_leave(&self->call->run.sandbox); pass_frames(self, err);) {
        if (self->is_done || self->process->reply)
            return self->is_done || send_end(self, err);
        if (link->ended)
            return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                           "contact with the sandbox was lost: connect to the command to see what "
                           "became of it");
        if (gb_now_ms() >= leave_at)
            return true;
        gb_link_flush(link);
        struct pollfd watches[] = {gb_link_watch(link, true), {gb_cancel_fd(cancel), POLLIN, 0}};
        poll(watches, GB_COUNT(watches), gb_poll_timeout(leave_at));
        if (watches[1].revents)
            return gb_run_call_check(self->call, err);
        gb_link_fill(link);
    }
    return false;
}

static bool attach(follower *self, const json_t *asked, gb_error *err)
{
    gb_process_link *process = self->process;
    gb_execution *port;
    gb_process_request request = {.cursor = self->has_started ? self->cursor : GB_CURSOR_LATEST};
    if (process->link.fd < 0 &&
        (!gb_run_call_find_process(self->call, asked, &port, &request, err) ||
         !gb_process_attach(port, &self->call->run.sandbox, request, process, err)))
        return self->has_started && err->status == GB_NOT_FOUND &&
               GB_FAIL(err, GB_OUTCOME_UNKNOWN,
                       "the command was lost when the sandbox reached its hard cap (EXPIRED)");
    self->cursor = process->cursor;
    if (!self->has_started)
        send_event(self, "start", json_pack("{s:I}", "pid", (json_int_t)process->process.pid));
    self->has_started = true;
    if (process->dropped_bytes) {
        GB_AUTO_FREE char *notice = gb_format(
            "glovebox: %" PRIu64 " bytes of output were dropped\n", process->dropped_bytes);
        send_notice(self, notice);
    }
    return true;
}

bool gb_e2b_follow(gb_http_request *request, const gb_caller *caller, const char *process_id,
                   gb_process_link *link, gb_event_stream *stream, gb_error *err)
{
    follower self = {request, stream, .process = link};
    json_auto_t *asked = json_pack("{s:s}", "process_id", process_id);
    while (gb_run_call_begin(request->worker, caller, CALL_NAME, asked, &self.call, err)) {
        bool sound =
            (attach(&self, asked, err) && relay(&self, err)) || gb_run_call_explain(self.call, err);
        /* To hang up is how a client stops following. */
        bool is_fine = sound || !gb_run_call_is_awaited(self.call) || self.call->killed_by;
        gb_run_call_end(self.call, is_fine ? GB_OK : err->status);
        if (!sound || self.is_done)
            return sound;
        gb_process_link_release(link);
        *link = GB_NO_PROCESS_LINK;
        gb_wait_fd(gb_cancel_fd(caller->cancel), POLLIN, gb_now_ms() + AWAY_MS);
    }
    return false;
}
