#include "keeper/loop.h"

#include "base/clock.h"
#include "keeper/attach.h"
#include "keeper/commands.h"
#include "keeper/requests.h"
#include "keeper/results.h"
#include "keeper/session.h"
#include "wire/protocol.h"

#include <sys/socket.h>

#define COMMANDS_MAX 256 /* that wait or run */
#define SESSIONS_MAX 1024

void gb_loop_admit(gb_keeper *keeper, gb_message_kind kind, int connection)
{
    bool is_command = kind == GB_MESSAGE_EXECUTE;
    size_t count = 0, commands = 0;
    gb_session **link = &keeper->sessions;
    for (; *link; link = &(*link)->next, count++)
        commands += (*link)->wants_turn;
    /* Places are kept for commands, so that one can always end what holds the others. */
    if (is_command ? commands >= COMMANDS_MAX || count >= SESSIONS_MAX + COMMANDS_MAX
                   : count >= SESSIONS_MAX) {
        gb_turn_away(connection, GB_EXECUTION_UNAVAILABLE,
                     is_command ? "too many commands wait for this sandbox: try again"
                                : "too many clients are connected to this sandbox: try again");
        return;
    }
    gb_session *session = *link = gb_alloc(sizeof *session);
    *session = (gb_session){
        .link = gb_link_over(connection, GB_PROTOCOL_FRAME_MAX),
        .wants_turn = is_command,
        .failed_boots = keeper->supervisor.guest.failed_boots,
        .opening.socket = -1,
        .pump.socket = -1,
    };
    gb_session_go(session, is_command ? gb_step_command : gb_step_request, !is_command);
}

/* All but its connection. */
static void release(gb_keeper *keeper, gb_session *session)
{
    session->wants_turn = false;
    gb_results_take_back(keeper, session);
    gb_detach(keeper, session);
    gb_supervisor_abandon(&keeper->supervisor, &session->opening);
    gb_pump_release(&session->pump);
    gb_order_release(&session->order);
}

/* Returns whether it moved on, which others may have waited for. */
static bool advance(gb_keeper *keeper, gb_session *session)
{
    gb_step *first = session->step;
    gb_error err;
    for (gb_step *step = NULL; session->step && session->step != step;) {
        step = session->step;
        if (!step(keeper, session, &err)) {
            gb_wire_put_error(&session->link, &err);
            gb_session_close(session);
        }
    }
    if (first && !session->step)
        release(keeper, session);
    if (session->attached)
        session->process->unread_from = GB_MIN(session->process->unread_from, session->cursor);
    return session->step != first;
}

static void watch(gb_session *session, gb_watches *watches)
{
    gb_link *link = &session->link;
    /* One that takes no frames now is still told of a hang-up. */
    int events = link->ended || !session->step ? 0
                 : session->listening          ? POLLIN
                 : session->hung_up            ? 0
                                               : POLLRDHUP;
    session->slot = gb_watch(watches, link->fd, events | (link->out.length ? POLLOUT : 0));
    if (session->pump.socket >= 0)
        gb_pump_watch(&session->pump, link, watches);
    if (session->step)
        gb_watch_until(watches, session->deadline);
}

static void hear(gb_session *session, const gb_watches *watches)
{
    int events = gb_watched(watches, session->slot);
    if (session->listening && events & ~POLLOUT)
        gb_link_fill(&session->link);
    else if (events & ~POLLOUT)
        session->hung_up = true;
    /* Only a pump still wants the frames that came before the hang-up. */
    session->link.ended |= session->hung_up && session->pump.socket < 0;
    gb_link_flush(&session->link);
}

static void run_sessions(gb_keeper *keeper)
{
    for (bool moved = true; moved;) {
        moved = false;
        for (gb_session *session = keeper->sessions; session; session = session->next)
            moved |= advance(keeper, session);
    }
    for (gb_session **link = &keeper->sessions, *session; (session = *link);) {
        gb_link_flush(&session->link);
        if (session->step || session->link.out.length) {
            link = &session->next;
            continue;
        }
        *link = session->next;
        shutdown(session->link.fd, SHUT_WR);
        gb_link_release(&session->link);
        free(session);
    }
}

bool gb_loop_pass(gb_keeper *keeper, int fd, int64_t deadline)
{
    gb_watches *watches = &keeper->watches;
    gb_watches_reset(watches);
    gb_watch_until(watches, deadline);
    size_t slot = gb_watch(watches, fd, POLLIN);
    gb_supervisor_watch(&keeper->supervisor, watches);
    gb_scanner_watch(&keeper->scanner, watches);
    for (gb_session *session = keeper->sessions; session; session = session->next)
        watch(session, watches);
    gb_watches_wait(watches);

    for (gb_session *session = keeper->sessions; session; session = session->next)
        hear(session, watches);
    gb_scanner_serve(&keeper->scanner, watches);
    gb_supervisor_serve(&keeper->supervisor, watches);
    run_sessions(keeper);
    return gb_watched(watches, slot);
}
