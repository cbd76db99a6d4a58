#include "keeper/requests.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "keeper/attach.h"
#include "keeper/results.h"
#include "keeper/session.h"
#include "keeper/trees.h"
#include "wire/fs.h"
#include "wire/protocol.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define LEFT_BEHIND_MS 10000
#define MEASURE_TIMEOUT_MS 1000
#define DECISIONS_PER_BATCH 256
#define TAKEOVER_TIMEOUT_MS 2000

static bool find_process(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    gb_session_hold(session, gb_table_find(&keeper->supervisor.table, session->request.id));
    return session->process ||
           GB_FAIL(err, GB_NOT_FOUND,
                   "this sandbox has no process %s: process.list shows those that it has",
                   session->request.id);
}

static void reply_with_process(gb_session *session)
{
    gb_wire_put(&session->link, GB_WIRE_REPLY,
                json_pack("{s:o, s:I, s:I}", "process",
                          gb_process_info_encode(&session->process->info), "cursor",
                          (json_int_t)session->cursor, "dropped_bytes",
                          (json_int_t)session->dropped_bytes));
}

/* Moves the cursor up to the oldest output that is kept. */
static void skip_dropped(gb_session *session)
{
    uint64_t start = GB_MAX(session->process->output.start, session->cursor);
    session->dropped_bytes += start - session->cursor;
    session->cursor = start;
}

static bool place_cursor(gb_session *session, gb_error *err)
{
    const gb_process *process = session->process;
    uint64_t asked = session->request.cursor, end = gb_output_end(&process->output);
    session->cursor = asked == GB_CURSOR_LAST_READ ? process->read_cursor
                      : asked == GB_CURSOR_LATEST  ? end
                                                   : asked;
    if (session->cursor > end)
        return GB_FAIL(err, GB_TOOL_VALIDATION,
                       "the cursor is %" PRIu64 ", past the %" PRIu64
                       " bytes that the process has written",
                       asked, end);
    skip_dropped(session);
    return true;
}

static bool await_pid(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    (void)keeper, (void)err;
    if (!session->process->started && !session->process->info.ended)
        return true;
    reply_with_process(session);
    return session->request.attach ? gb_attach(session) : gb_session_close(session);
}

/* An id that is known already names the same start again. */
static bool start(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    gb_process *process = gb_table_find(&keeper->supervisor.table, session->request.id);
    bool ready = true;
    if (!*session->request.id)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "a process needs an id");
    if (!process && (!gb_session_await_guest(keeper, session, &ready, err) ||
                     (ready && !gb_supervisor_spawn(&keeper->supervisor, &session->order,
                                                    &session->request, NULL, &process, err))))
        return false;
    if (!ready)
        return true;
    gb_order_release(&session->order);
    gb_session_hold(session, process);
    session->attached = session->request.attach;
    skip_dropped(session);
    return gb_session_go(session, await_pid, false);
}

static bool attach(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    if (!find_process(keeper, session, err) || !place_cursor(session, err))
        return false;
    reply_with_process(session);
    return gb_attach(session);
}

static bool claim_shared_input(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    gb_process *command = gb_table_running_command(&keeper->supervisor.table);
    if (!command || !command->input_shared || command->state != GB_PROCESS_RUNNING)
        return GB_FAIL(err, GB_NOT_FOUND, "no command of this run is waiting for input");
    command->input_shared = false;
    gb_session_hold(session, command);
    return true;
}

static bool write_input(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    if (!(*session->request.id ? find_process : claim_shared_input)(keeper, session, err))
        return false;
    reply_with_process(session);
    return gb_attach_input(session);
}

static bool await_output(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    (void)keeper, (void)err;
    const gb_process *process = session->process;
    const gb_output_log *log = &process->output;
    for (gb_frame frame; gb_link_next(&session->link, &frame);) {
        session->cancelled = true;
        session->abandoned |= frame.kind == GB_WIRE_ABANDON;
    }
    skip_dropped(session);
    uint64_t end = GB_MIN(gb_output_end(log), session->cursor + session->request.max_bytes);
    bool is_last = process->info.ended && end == gb_output_end(log);
    if (session->request.whole_characters && !is_last)
        end = gb_output_whole_end(log, session->cursor, end);
    if (end == session->cursor && !process->info.ended && !session->cancelled &&
        !session->interrupted && !session->link.ended && gb_now_ms() < session->deadline)
        return true;
    gb_output_send(log, session->cursor, end, &session->link);
    session->cursor = end;
    return gb_session_go(session, gb_step_report, false);
}

static bool read_output(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    if (!find_process(keeper, session, err) || !place_cursor(session, err))
        return false;
    gb_session_go(session, await_output, true);
    session->deadline = gb_now_ms() + (int64_t)session->request.wait_ms;
    return true;
}

/* Ends what readers of processes are waiting for. A command's client ends that itself. */
static bool interrupt(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    (void)err;
    for (gb_session *other = keeper->sessions; other; other = other->next)
        other->interrupted |= other->step == await_output ||
                              (other->attached && !gb_process_is_command(other->process));
    gb_wire_put(&session->link, GB_WIRE_REPLY, json_object());
    return gb_session_close(session);
}

static bool await_usage(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    (void)err;
    if (keeper->supervisor.measuring && gb_now_ms() < session->deadline)
        return true;
    for (const gb_process *each = keeper->supervisor.table.oldest; each; each = each->next)
        if (!gb_process_is_command(each))
            gb_wire_put(&session->link, GB_WIRE_ITEM, gb_process_info_encode(&each->info));
    gb_wire_put(&session->link, GB_WIRE_REPLY, json_object());
    return gb_session_close(session);
}

static bool list(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    (void)err;
    gb_supervisor_measure(&keeper->supervisor);
    gb_session_go(session, await_usage, false);
    session->deadline = gb_now_ms() + MEASURE_TIMEOUT_MS;
    return true;
}

static bool report_usage(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    json_t *usage = gb_gauge_describe(keeper->supervisor.guest.setup);
    if (!usage)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the sandbox's usage cannot be read");
    gb_wire_put(&session->link, GB_WIRE_REPLY, usage);
    return gb_session_close(session);
}

/* What the file service writes can fill the volume, through no fault of a command's. */
static bool is_upload(const gb_session *session)
{
    return strcmp(session->request.op, "fs_write") == 0;
}

static bool pump(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    (void)err;
    /* What a client left behind is passed on only for as long as the other side takes it. */
    if ((session->hung_up || session->link.ended) &&
        (session->deadline == GB_NEVER ||
         gb_watched(&keeper->watches, session->pump.slot) & POLLOUT))
        session->deadline = gb_now_ms() + LEFT_BEHIND_MS;
    bool stalled = gb_now_ms() >= session->deadline;
    if (stalled)
        gb_relay_abort(&keeper->supervisor.relay, session->opening.stream);
    if (stalled || keeper->supervisor.ended_by ||
        !gb_pump_serve(&session->pump, &session->link, &keeper->watches)) {
        keeper->supervisor.uploads_ended += is_upload(session);
        return gb_session_close(session);
    }
    session->listening = gb_pump_wants_frames(&session->pump);
    return true;
}

static bool await_connection(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    gb_opening *opening = &session->opening;
    if (opening->id)
        return gb_session_check_open(keeper, err);
    if (opening->socket < 0 && opening->cause == ECONNREFUSED)
        return GB_FAIL(err, GB_NOT_FOUND, "nothing listens on port %u in the sandbox",
                       session->request.port);
    if (opening->socket < 0 && opening->cause == EUSERS)
        return GB_FAIL(
            err, GB_EXECUTION_UNAVAILABLE,
            "%d fs operations of this sandbox are under way, which is the most: try again",
            GB_FS_OPERATIONS_MAX);
    errno = opening->cause;
    if (opening->socket < 0)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot connect inside the sandbox");
    session->pump.socket = gb_take_fd(&opening->socket);
    keeper->supervisor.uploads_begun += is_upload(session);
    gb_wire_put(&session->link, GB_WIRE_REPLY, json_object());
    return gb_session_go(session, pump, true);
}

static bool open_stream(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    bool is_port = strcmp(session->request.op, "connect") == 0;
    gb_stream_request request = {is_port ? GB_SERVICE_PORT : GB_SERVICE_FILES,
                                 session->request.port};
    bool ready;
    return gb_session_await_guest(keeper, session, &ready, err) &&
           (!ready || (gb_supervisor_open(&keeper->supervisor, request, &session->opening, err) &&
                       gb_session_go(session, await_connection, false)));
}

/* Goes through all that can have a grant: the processes, and then the run's own. */
static gb_process *next_holder(const gb_supervisor *supervisor, const gb_process *after)
{
    gb_process *next = after ? after->next : supervisor->table.oldest;
    return next || after == supervisor->run_grant ? next : supervisor->run_grant;
}

static bool await_brokered(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    const char *id = session->request.id;
    if (session->link.ended || session->cancelled) {
        gb_wire_put(&session->link, GB_WIRE_REPLY, json_object());
        return gb_session_close(session);
    }
    for (gb_process *each = NULL; (each = next_holder(&keeper->supervisor, each));) {
        if (*id ? strcmp(each->brokered.id, id) != 0 : gb_process_is_command(each))
            continue;
        session->pump.socket = gb_brokered_take(&each->brokered, &session->opening.stream);
        if (session->pump.socket >= 0) {
            gb_wire_put(&session->link, GB_WIRE_ITEM, json_pack("{s:s}", "id", each->brokered.id));
            return gb_session_go(session, pump, true);
        }
    }
    return gb_session_check_open(keeper, err);
}

static bool accept_brokered(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    (void)err;
    for (gb_session *other = keeper->sessions; other; other = other->next)
        other->cancelled |= session->request.attach && other->step == await_brokered &&
                            strcmp(other->request.id, session->request.id) == 0;
    gb_wire_put(&session->link, GB_WIRE_REPLY, json_object());
    return gb_session_go(session, await_brokered, false);
}

static void send_batch(gb_session *session, gb_process *process)
{
    const gb_egress_event *decisions = (const void *)process->grant.decisions.data;
    gb_session_hold(session, process);
    session->unconfirmed =
        GB_MIN(process->grant.decisions.length / sizeof *decisions, DECISIONS_PER_BATCH);
    for (size_t i = 0; i < session->unconfirmed; i++)
        gb_wire_put(&session->link, GB_WIRE_DECISION, gb_decision_encode(&decisions[i]));
    gb_wire_put(&session->link, GB_WIRE_END,
                json_pack("{s:o}", "process", gb_process_info_encode(&process->info)));
}

static bool send_decisions(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    (void)err;
    for (gb_frame frame; gb_link_next(&session->link, &frame);)
        if (frame.kind == GB_WIRE_ACK && session->process) {
            gb_grants_consume(&keeper->supervisor.grants, &session->process->grant,
                              session->unconfirmed);
            gb_session_hold(session, NULL);
        }
    if (session->cancelled) /* Another client is about to take over. */
        return !session->link.ended || gb_session_close(session);
    bool more_may_come = session->process || !keeper->supervisor.ended_by;
    for (gb_process *each = NULL;
         !session->process && (each = next_holder(&keeper->supervisor, each));)
        if (!gb_process_is_command(each) && each->info.has_grant) {
            more_may_come |= !each->info.ended || each->grant.decisions.length;
            if (each->grant.decisions.length)
                send_batch(session, each);
        }
    if (more_may_come && !session->link.ended)
        return true;
    gb_wire_put(&session->link, GB_WIRE_REPLY, json_object());
    return gb_session_close(session);
}

/* One client at a time stores them, and that is the latest, since an earlier one may have vanished.
 * That one first gets time to confirm its batch, which would otherwise be stored twice. */
static bool follow_decisions(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    (void)err;
    session->deadline = GB_MIN(session->deadline, gb_now_ms() + TAKEOVER_TIMEOUT_MS);
    for (gb_session *other = keeper->sessions; other; other = other->next)
        if (other->step == send_decisions) {
            other->cancelled = true;
            if (other->process && gb_now_ms() < session->deadline)
                return true;
            gb_session_hold(other, NULL);
            gb_wire_put(&other->link, GB_WIRE_REPLY, json_object());
            gb_session_close(other);
        }
    gb_wire_put(&session->link, GB_WIRE_REPLY, json_object());
    return gb_session_go(session, send_decisions, true);
}

static const struct {
    const char *name;
    gb_step *step;
} operations[] = {
    {"start", start},
    {"attach", attach},
    {"write", write_input},
    {"read", read_output},
    {"list", list},
    {"usage", report_usage},
    {"interrupt", interrupt},
    {"connect", open_stream},
    {"fs", open_stream},
    {"fs_write", open_stream},
    {"accept", accept_brokered},
    {"decisions", follow_decisions},
};

bool gb_step_request(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    json_auto_t *message = NULL;
    if (!gb_session_check_open(keeper, err) || !gb_session_take_request(session, &message, err))
        return false;
    if (!message)
        return true;
    json_t *order = json_object_get(message, "order");
    if (!gb_process_request_decode(message, &session->request, err) ||
        (strcmp(session->request.op, "start") == 0 &&
         !gb_order_decode(order, &session->order, err)))
        return false;
    session->order.confirms = true;
    if (is_upload(session) && (session->opening.socket = gb_trees_take(keeper, message)) >= 0)
        return gb_session_go(session, await_connection, false);
    for (size_t i = 0; i < GB_COUNT(operations); i++)
        if (strcmp(operations[i].name, session->request.op) == 0)
            return gb_session_go(session, operations[i].step, false);
    return GB_FAIL(err, GB_EXECUTION_REJECTED, "there is no such operation on processes");
}
