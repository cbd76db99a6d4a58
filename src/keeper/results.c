#include "keeper/results.h"

#include "base/clock.h"
#include "base/error.h"
#include "keeper/session.h"
#include "wire/protocol.h"

#include <string.h>

#define DECISIONS_TIMEOUT_MS 3000

void gb_results_take_back(gb_keeper *keeper, gb_session *session)
{
    const gb_result *result = session->result;
    for (size_t i = 0; result && i < result->event_count; i++)
        gb_supervisor_note(&keeper->supervisor, result->events[i].kind, result->events[i].message);
    gb_scanner_take_back(&keeper->scanner, GB_TAKE(session->result));
}

static bool is_read(const gb_session *session)
{
    return strcmp(session->request.op, "read") == 0;
}

static bool deliver(gb_session *session)
{
    session->process->end_delivered |= session->tells_end;
    if (is_read(session))
        session->process->read_cursor = GB_MAX(session->process->read_cursor, session->cursor);
    gb_result_free(GB_TAKE(session->result));
    return gb_session_close(session);
}

static bool await_confirmation(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    (void)err;
    for (gb_frame frame; gb_link_next(&session->link, &frame);)
        if (frame.kind == GB_WIRE_ACK)
            return deliver(session);
    return (!session->link.ended && !keeper->supervisor.ended_by) || gb_session_close(session);
}

static bool send_result(gb_keeper *keeper, gb_session *session)
{
    gb_supervisor *supervisor = &keeper->supervisor;
    const gb_process *process = session->process;
    gb_result *result = session->result;
    gb_link *link = &session->link;
    session->wants_turn = false;
    gb_process_describe(process, result);
    if (session->order.confirms && !session->abandoned) {
        result->event_count = supervisor->event_count;
        memcpy(result->events, supervisor->events, sizeof result->events);
        supervisor->event_count = 0;
    }
    for (size_t i = 0; i < result->files_changed_count; i++)
        gb_wire_put(link, GB_WIRE_ITEM, gb_change_encode(&result->files_changed[i]));
    for (uint32_t i = 0; i < GB_COUNT(process->tails); i++)
        if (process->tails[i].length)
            gb_link_put(link, GB_WIRE_TAIL, GB_STDOUT + i, process->tails[i].data,
                        process->tails[i].length);

    /* A client that is answering the bridge learns of the end only from the connection's. */
    bool confirm = session->order.confirms && !process->left_a_call &&
                   (result->files_changed_count || result->files_changed_truncated ||
                    result->event_count || !gb_process_is_command(process));
    json_t *reply = gb_result_encode(result);
    json_object_set_new(reply, "confirm", json_boolean(confirm));
    if (process->cell)
        json_object_update_new(reply, json_pack("{s:b, s:b}", "began_context",
                                                process->cell->began_context, "context_lives",
                                                process->cell->context_lives));
    session->tells_end = process->info.ended && session->cursor == process->info.output_bytes;
    if (!gb_process_is_command(process))
        json_object_update_new(reply,
                               json_pack("{s:b, s:o, s:I, s:I}", "end_is_news",
                                         session->tells_end && !process->end_delivered, "process",
                                         gb_process_info_encode(&process->info), "cursor",
                                         (json_int_t)session->cursor, "dropped_bytes",
                                         (json_int_t)session->dropped_bytes));
    gb_wire_put(link, GB_WIRE_REPLY, reply);
    if (confirm)
        return gb_session_go(session, await_confirmation, true);
    return session->abandoned ? gb_session_close(session) : deliver(session);
}

static void hear_cancellation(gb_session *session)
{
    for (gb_frame frame; gb_link_next(&session->link, &frame);) {
        session->cancelled |= frame.kind == GB_WIRE_CANCEL;
        session->abandoned |= frame.kind == GB_WIRE_ABANDON;
    }
    session->abandoned |= session->link.ended;
}

static bool await_scan(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    gb_scanner *scanner = &keeper->scanner;
    hear_cancellation(session);
    if (scanner->result) {
        if (session->cancelled || session->abandoned || keeper->supervisor.ended_by ||
            (is_read(session) && !session->process->info.ended))
            gb_scanner_hurry(scanner);
        return true;
    }
    keeper->scanning_for = NULL;
    return scanner->succeeded ? send_result(keeper, session)
                              : GB_FAIL(err, GB_OUTCOME_UNKNOWN,
                                        "the command ran, but its changes are unknown: %s",
                                        scanner->failure.message);
}

/* While a command runs, the changes are for its result. */
static bool belong_to_a_command(const gb_keeper *keeper, const gb_session *session)
{
    const gb_session *first = keeper->sessions;
    while (first && !first->wants_turn)
        first = first->next;
    return first && first != session && first->process;
}

/* A process's last result lists its refusals, which its client finds where they are stored. */
static bool awaits_decisions(gb_session *session)
{
    const gb_process *process = session->process;
    int64_t deadline = process->ended_at + DECISIONS_TIMEOUT_MS;
    const gb_open_grant *followed =
        gb_process_is_command(process) ? process->run_grant : &process->grant;
    bool waits =
        followed && process->info.ended && followed->decisions.length && gb_now_ms() < deadline;
    session->deadline = waits ? deadline : GB_NEVER;
    return waits;
}

bool gb_step_report(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    (void)err;
    session->listening = true;
    hear_cancellation(session);
    if (!session->abandoned && awaits_decisions(session))
        return true;
    bool scans = !session->abandoned && !keeper->evicted && !belong_to_a_command(keeper, session);
    /* Output never waits for hashing, and a later result has what this one leaves out. */
    if (scans && keeper->scanning_for && is_read(session))
        scans = false;
    if (scans && keeper->scanning_for) {
        if (session->cancelled)
            gb_scanner_hurry(&keeper->scanner);
        return true;
    }
    session->result = gb_alloc(sizeof *session->result);
    /* Hashing would keep from the host what it is short of. */
    session->result->files_changed_truncated = keeper->evicted;
    if (!scans)
        return send_result(keeper, session);
    keeper->scanning_for = session;
    gb_scanner_start(&keeper->scanner, session->result);
    return gb_session_go(session, await_scan, true);
}
