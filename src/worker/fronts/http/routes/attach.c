/* Attaching to a process: its output, input, signals and end, over one upgraded connection. */
#include "base/clock.h"
#include "base/error.h"
#include "worker/calls/admission.h"
#include "worker/calls/audit.h"
#include "worker/calls/processes.h"
#include "worker/calls/tool.h"
#include "worker/common/idempotency.h"
#include "worker/egress/followers.h"
#include "worker/fronts/http/attach_frames.h"
#include "worker/fronts/http/upgrade.h"

#define CALL_NAME "process.attach"
#define REQUEST_TIMEOUT_MS 10000
#define BACKLOG_MAX (4 * GB_CHUNK_SIZE) /* in each direction */

typedef struct session {
    gb_run_call *call;
    gb_link *client;
    gb_process_link *process;
    bool input_ended;
    bool workspace_fresh;
} session;

static bool check_client(const gb_link *client, gb_error *err)
{
    return !client->malformed ||
           GB_FAIL(err, GB_TOO_LARGE, "a frame holds at most 64 KiB, and a REQUEST 2 MiB");
}

static bool pass_input(session *s, gb_error *err)
{
    for (gb_frame frame; gb_link_next(s->client, &frame);)
        if (!gb_attach_pass_input(&frame, s->process, &s->input_ended, err))
            return false;
    gb_link_flush(&s->process->link);
    return check_client(s->client, err);
}

static bool pass_output(session *s, gb_error *err)
{
    for (gb_frame frame; !s->process->reply && gb_link_next(&s->process->link, &frame);) {
        bool is_output = frame.kind == GB_WIRE_STDOUT || frame.kind == GB_WIRE_STDERR;
        if (!is_output && !gb_process_take(s->process, &frame, err))
            return false;
        if (is_output || frame.kind == GB_WIRE_CREDIT)
            gb_link_put(s->client, frame.kind, 0, frame.data, frame.size);
    }
    gb_link_flush(s->client);
    return s->process->reply || !s->process->link.ended ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                   "contact with the sandbox was lost: attach again to see what became of the "
                   "process");
}

static bool has_left(const session *s)
{
    return s->client->ended || s->client->deaf;
}

/* A side that is not read is not watched for a hang-up either, which would wake this at once. */
static struct pollfd watch(const gb_link *link, bool reading)
{
    return reading || link->out.length ? gb_link_watch(link, reading) : (struct pollfd){.fd = -1};
}

static bool await_frames(session *s, gb_error *err)
{
    gb_link *keeper = &s->process->link;
    bool takes_input = keeper->out.length < BACKLOG_MAX;
    bool takes_output = s->client->out.length < BACKLOG_MAX;
    struct pollfd watches[] = {watch(s->client, takes_input),
                               watch(keeper, takes_output),
                               {gb_cancel_fd(s->call->caller.cancel), POLLIN, 0}};
    if (poll(watches, GB_COUNT(watches), gb_poll_timeout(s->process->deadline)) == 0)
        return GB_FAIL(err, GB_WORKSPACE_LOST, "the sandbox has expired, and the process with it");
    if (takes_output && watches[1].revents)
        gb_link_fill(keeper);
    if (takes_input && watches[0].revents) {
        gb_link_fill(s->client);
    } else if (watches[2].revents && !s->call->cancelled_as) {
        s->client->ended = true;
        return true;
    }
    return !s->call->cancelled_as || gb_run_call_check(s->call, err);
}

static bool relay(session *s, gb_error *err)
{
    gb_process_link *process = s->process;
    gb_wire_put(s->client, GB_WIRE_REPLY,
                json_pack("{s:s, s:I, s:I, s:I, s:b}", "process_id", process->process.id, "pid",
                          (json_int_t)process->process.pid, "cursor", (json_int_t)process->cursor,
                          "dropped_bytes", (json_int_t)process->dropped_bytes, "workspace_fresh",
                          s->workspace_fresh));
    s->client->frame_max = GB_CHUNK_SIZE;
    for (;;) {
        if (!pass_input(s, err) || !pass_output(s, err))
            return false;
        if (has_left(s))
            return true;
        if (process->reply)
            break;
        if (!await_frames(s, err))
            return false;
    }
    json_t *result;
    if (!gb_run_call_describe_process(s->call, process, &result, err))
        return false;
    gb_wire_put(s->client, GB_WIRE_REPLY, result);
    gb_link_flush(s->client);
    if (!s->client->deaf)
        gb_process_confirm(process);
    return true;
}

static bool attach_by_id(gb_run_call *call, const json_t *asked, gb_attachment *attachment,
                         gb_error *err)
{
    gb_execution *port;
    gb_process_request request = {.cursor = gb_member_number(asked, "cursor", 0),
                                  .kill_on_detach = attachment->kill_on_detach};
    return gb_run_call_find_process(call, asked, &port, &request, err) &&
           gb_process_attach(port, &call->run.sandbox, request, &attachment->process, err);
}

/* Clients repeat a request that is refused before its first REPLY, which would start it twice. */
static bool fail_after_start(const gb_attachment *attachment, gb_error *err)
{
    if (err->status == GB_LEASE_LOST || err->status == GB_RUN_NOT_ACTIVE)
        return false;
    gb_error cause = *err;
    return GB_FAIL(err, GB_OUTCOME_UNKNOWN,
                   "the process %s started%s, so check before you repeat it: attaching failed (%s)",
                   attachment->process.process.id,
                   attachment->kill_on_detach ? " and is being killed" : "", cause.message);
}

static bool serve(gb_worker *worker, gb_caller *caller, gb_link *client, const json_t *asked,
                  gb_error *err)
{
    json_t *arguments = json_object_get(asked, "start");
    json_auto_t *started = NULL;
    gb_attachment *attachment = caller->attachment;
    attachment->kill_on_detach = gb_member_flag(asked, "kill_on_detach");
    if (arguments && !gb_tool_call(worker, caller, GB_PROCESS_START_TOOL, arguments, &started, err))
        return false;
    json_auto_t *audited = json_pack("{s:O, s:b}", "process_id",
                                     json_object_get(started ? started : asked, "process_id"),
                                     "kill_on_detach", attachment->kill_on_detach);
    session s = {.client = client,
                 .process = &attachment->process,
                 .workspace_fresh = gb_member_flag(started, "workspace_fresh")};
    if (!gb_run_call_begin(worker, caller, CALL_NAME, audited, &s.call, err))
        return started && fail_after_start(attachment, err);
    bool done = ((started || attach_by_id(s.call, asked, attachment, err)) && relay(&s, err)) ||
                gb_run_call_explain(s.call, err);
    gb_run_call_end(s.call, done ? GB_OK : err->status);
    return done;
}

/* So that a run which cannot be attached to is refused with an ordinary reply. */
static bool check_run(gb_worker *worker, gb_caller *caller, gb_error *err)
{
    gb_run_call probe = {.worker = worker, .caller = *caller};
    if (gb_run_call_refresh(&probe, err)) {
        caller->lease_epoch = probe.run.lease_epoch;
        return true;
    }
    json_auto_t *none = json_object();
    gb_audit_refusal(worker, caller, CALL_NAME, none, err->status);
    return false;
}

static bool attach(gb_http_request *request, gb_error *err)
{
    gb_caller caller;
    gb_link *client;
    gb_frame frame;
    json_auto_t *asked = NULL;
    if (!gb_http_caller(request, &caller, err) || !check_run(request->worker, &caller, err) ||
        !gb_http_upgrade(request, GB_ATTACH_REQUEST_MAX, &client, err))
        return false;
    if (!gb_link_await(client, &frame, gb_now_ms() + REQUEST_TIMEOUT_MS))
        return check_client(client, err) &&
               GB_FAIL(err, GB_BAD_REQUEST, "no REQUEST came within 10 seconds");
    /* A reader such as a pager may pause over the last of the output. */
    request->stall_timeout_ms +=
        (int64_t)request->worker->config->sandbox.ceilings.wall_clock_seconds * 1000;
    gb_attachment attachment = {.process = GB_NO_PROCESS_LINK};
    caller.attachment = &attachment;
    caller.idempotency_key = gb_http_header(request, GB_IDEMPOTENCY_HEADER);
    bool done = gb_http_charge_json(request, frame.data, frame.size, err) &&
                gb_attach_read_request(request->worker->config, &frame, &asked, err) &&
                serve(request->worker, &caller, client, asked, err);
    gb_process_link_release(&attachment.process);
    return done;
}

const gb_route gb_routes_attach[] = {
    {"GET", "/v1/runs/{run}/attach", "attachProcess",
     "Starts a process or joins one, and carries its input and output as frames.",
     GB_SCOPE_SANDBOX_EXECUTE, .call = CALL_NAME, .upgrade = "glovebox-process/1",
     .handle = attach},
    {0},
};
