#include "keeper/attach.h"

#include "base/error.h"
#include "keeper/results.h"
#include "keeper/session.h"
#include "wire/protocol.h"

#include <inttypes.h>

static void give_credit(gb_session *session, size_t size)
{
    session->credit += size;
    if (size)
        gb_link_put_number(&session->link, GB_WIRE_CREDIT, 0, (uint32_t)size);
}

static void feed(gb_session *session)
{
    gb_process *process = session->process;
    size_t size = gb_process_feed(process, session->input.data, session->input.length);
    if (size)
        gb_buffer_consume(&session->input, size);
    session->fed += size;
    give_credit(session, size);
    if (session->input_ended && !session->input.length)
        gb_process_end_input(process);
}

/* False for a frame that has no place here. */
static bool take_frame(gb_keeper *keeper, gb_session *session, const gb_frame *frame)
{
    gb_process *process = session->process;
    uint32_t number;
    switch (frame->kind) {
    case GB_WIRE_DATA:
        if (frame->size > session->credit || session->input_ended)
            return false;
        session->credit -= frame->size;
        gb_buffer_append(&session->input, frame->data, frame->size);
        return true;
    case GB_WIRE_END:
        return session->input_ended = true;
    case GB_WIRE_ACK:
        return session->input_complete = true;
    case GB_WIRE_RESIZE:
    case GB_WIRE_SIGNAL:
        if (!gb_frame_number(frame, &number))
            return false;
        feed(session); /* Input that came first goes first. */
        if (frame->kind == GB_WIRE_RESIZE)
            gb_process_resize(process, number);
        else
            gb_supervisor_signal(&keeper->supervisor, process, number);
        return true;
    case GB_WIRE_HOLD:
    case GB_WIRE_BRIDGE:
        gb_process_hold(process, frame->kind == GB_WIRE_HOLD);
        if (frame->kind == GB_WIRE_BRIDGE && process->bridge)
            gb_bridge_take_reply(process->bridge, frame);
        return true;
    case GB_WIRE_ABANDON:
    case GB_WIRE_CANCEL:
        session->cancelled = true;
        session->abandoned |= frame->kind == GB_WIRE_ABANDON;
        gb_process_stop(process, GB_KILL_CANCELLED);
        return true;
    default:
        return false;
    }
}

static bool take_input(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    for (gb_frame frame; gb_link_next(&session->link, &frame);)
        if (!take_frame(keeper, session, &frame))
            return GB_FAIL(err, GB_OUTCOME_UNKNOWN, "the client broke the protocol of a process");
    feed(session);
    return true;
}

static void send_decisions(gb_keeper *keeper, gb_session *session)
{
    gb_open_grant *grant = &session->process->grant;
    const gb_egress_event *decisions = (const void *)grant->decisions.data;
    size_t count = grant->decisions.length / sizeof *decisions;
    for (size_t i = 0; i < count; i++)
        gb_wire_put(&session->link, GB_WIRE_DECISION, gb_decision_encode(&decisions[i]));
    gb_grants_consume(&keeper->supervisor.grants, grant, count);
}

/* A cell's input starts its interpreter, so a context that lives already has no use for it. */
static void serve_cell(gb_session *session)
{
    gb_cell_state *cell = session->process->cell;
    if (cell->began_context && !session->credit && !session->fed && !session->input.length)
        give_credit(session, GB_STREAM_WINDOW);
    gb_cell_send_report(cell, &session->link);
}

static bool follow(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    gb_process *process = session->process;
    gb_link *link = &session->link;
    if (!take_input(keeper, session, err))
        return false;
    if (link->ended && !gb_process_is_command(process))
        return gb_session_close(session);
    if (session->interrupted && !session->request.kill_on_detach && !process->info.ended)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "the run was interrupted, and the process goes on: attach again with the "
                       "cursor %" PRIu64,
                       session->cursor);
    if (link->ended || session->interrupted) /* A command keeps its turn until it is gone. */
        gb_process_stop(process, GB_KILL_CANCELLED);
    if (gb_process_is_command(process))
        send_decisions(keeper, session);
    if (process->cell)
        serve_cell(session);

    /* The end waits for no reader, and what is left by then is bounded. */
    uint64_t end = gb_output_end(&process->output);
    do {
        size_t room = GB_BACKLOG_MAX - GB_MIN(link->out.length, GB_BACKLOG_MAX);
        uint64_t until = process->info.ended ? end : GB_MIN(end, session->cursor + room);
        gb_output_send(&process->output, session->cursor, until, link);
        session->cursor = until;
        if (!process->info.ended)
            gb_link_flush(link);
    } while (session->cursor < end && !link->out.length);
    if (!process->info.ended)
        return true;
    session->attached = false;
    if (process->fault && gb_process_is_command(process))
        return GB_FAIL(err, GB_OUTCOME_UNKNOWN,
                       "the sandbox's kernel %s while the command ran. The files are kept: check "
                       "them before you repeat it",
                       process->fault);
    if (process->cell && process->cell->refused)
        return GB_FAIL(err, GB_QUOTA_EXCEEDED,
                       "%d contexts live in this sandbox, which is the most: use one of them, or "
                       "end one by having its code exit",
                       GB_CONTEXTS_MAX);
    return gb_session_go(session, gb_step_report, false);
}

bool gb_attach(gb_session *session)
{
    session->attached = true;
    session->kills_on_detach = session->request.kill_on_detach;
    if (session->process->input_open && !session->process->input_shared && !session->process->cell)
        give_credit(session, GB_STREAM_WINDOW);
    return gb_session_go(session, follow, true);
}

static bool write_only(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    if (!take_input(keeper, session, err))
        return false;
    const gb_process *process = session->process;
    bool refused = !process->input_open && session->input.length;
    if (!refused && (!session->input_complete || session->input.length))
        return !session->link.ended || gb_session_close(session);
    session->kills_on_detach = false;
    /* A kill is answered once it has worked. */
    if (!gb_process_is_command(process) && process->state != GB_PROCESS_RUNNING &&
        process->state != GB_PROCESS_ENDED)
        return true;
    gb_wire_put(&session->link, GB_WIRE_REPLY,
                json_pack("{s:I, s:b}", "byte_count", (json_int_t)session->fed, "ended",
                          process->info.ended));
    return gb_session_close(session);
}

bool gb_attach_input(gb_session *session)
{
    session->kills_on_detach = session->request.kill_on_detach;
    give_credit(session, GB_STREAM_WINDOW);
    return gb_session_go(session, write_only, true);
}

void gb_detach(gb_keeper *keeper, gb_session *session)
{
    gb_process *process = session->process;
    if (process && session->kills_on_detach)
        gb_process_stop(process, GB_KILL_CANCELLED);
    /* A command's bridge and decisions have nowhere else to go. */
    if (process && gb_process_is_command(process) && session->order.argv.count) {
        gb_bridge_free(GB_TAKE(process->bridge));
        gb_grants_disown(&keeper->supervisor.grants, &process->grant);
    }
    session->attached = false;
    gb_buffer_release(&session->input);
    gb_session_hold(session, NULL);
}
