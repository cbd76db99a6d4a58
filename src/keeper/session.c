#include "keeper/session.h"

#include "base/clock.h"
#include "base/error.h"
#include "wire/protocol.h"

#define REQUEST_TIMEOUT_MS 10000

bool gb_session_go(gb_session *session, gb_step *step, bool listening)
{
    session->step = step;
    session->listening = listening;
    session->deadline = GB_NEVER;
    return true;
}

bool gb_session_close(gb_session *session)
{
    return gb_session_go(session, NULL, false);
}

bool gb_session_take_request(gb_session *session, json_t **request, gb_error *err)
{
    gb_frame frame;
    if (gb_link_next(&session->link, &frame))
        return gb_wire_open(&frame, GB_WIRE_REQUEST, request, err);
    session->deadline = GB_MIN(session->deadline, gb_now_ms() + REQUEST_TIMEOUT_MS);
    return (!session->link.ended && gb_now_ms() < session->deadline) ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the request did not come in time: try again");
}

bool gb_session_check_open(const gb_keeper *keeper, gb_error *err)
{
    gb_kill_reason reason = keeper->supervisor.ended_by;
    return !reason ||
           GB_FAIL(err, GB_WORKSPACE_LOST, "the sandbox has ended (%s), and its workspace with it",
                   gb_kill_reason_name(reason));
}

bool gb_session_await_guest(gb_keeper *keeper, const gb_session *session, bool *ready,
                            gb_error *err)
{
    if (!gb_session_check_open(keeper, err))
        return false;
    if (session->link.ended || keeper->supervisor.guest.failed_boots != session->failed_boots)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the sandbox did not start again: try again");
    *ready = gb_supervisor_prepare(&keeper->supervisor);
    return true;
}

void gb_session_hold(gb_session *session, gb_process *process)
{
    if (session->process)
        session->process->clients--;
    session->process = process;
    if (process)
        process->clients++;
}

void gb_turn_away(int connection, gb_status status, const char *message)
{
    GB_AUTO_LINK client = gb_link_over(connection, 0);
    gb_error err;
    gb_error_set(&err, status, "%s", message);
    gb_wire_put_error(&client, &err);
    gb_link_flush(&client);
}
