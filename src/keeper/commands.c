#include "keeper/commands.h"

#include "keeper/attach.h"
#include "keeper/session.h"
#include "wire/protocol.h"

static bool start(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    gb_process *process;
    bool ready;
    if (!gb_session_await_guest(keeper, session, &ready, err))
        return false;
    if (!ready)
        return true;
    if (!gb_supervisor_spawn(&keeper->supervisor, &session->order, &session->request,
                             &session->link, &process, err))
        return false;
    gb_session_hold(session, process);
    session->request.kill_on_detach = true;
    if (session->order.wants_started)
        gb_link_put(&session->link, GB_WIRE_STARTED, 0, NULL, 0);
    return gb_attach(session);
}

static bool await_order(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    json_auto_t *message = NULL;
    return gb_session_check_open(keeper, err) && gb_session_take_request(session, &message, err) &&
           (!message || (gb_order_decode(message, &session->order, err) &&
                         gb_session_go(session, start, false)));
}

static bool has_turn(const gb_keeper *keeper, const gb_session *session)
{
    const gb_session *first = keeper->sessions;
    while (!first->wants_turn)
        first = first->next;
    return first == session && !gb_table_running_command(&keeper->supervisor.table);
}

bool gb_step_command(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    if (session->link.ended)
        return gb_session_close(session);
    if (!has_turn(keeper, session)) {
        session->failed_boots = keeper->supervisor.guest.failed_boots;
        return gb_session_check_open(keeper, err);
    }
    bool ready;
    if (!gb_session_await_guest(keeper, session, &ready, err))
        return false;
    if (!ready)
        return true;
    gb_wire_put(&session->link, GB_WIRE_TURN, json_pack("{s:o}", "features", gb_wire_features()));
    return gb_session_go(session, await_order, true);
}
