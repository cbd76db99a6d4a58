/* What the steps of every kind of session share. */
#ifndef GB_KEEPER_SESSION_H
#define GB_KEEPER_SESSION_H

#include "keeper/keeper.h"

/* A step that takes frames is `listening`. Returns true, for `return gb_session_go(...)`. */
bool gb_session_go(gb_session *session, gb_step *step, bool listening);

/* Ends the session once the client has all that is queued. Returns true. */
bool gb_session_close(gb_session *session);

/* Gives the client's REQUEST once it is there, and NULL until then. */
bool gb_session_take_request(gb_session *session, json_t **request, gb_error *err);

/* Fails once the sandbox has ended. */
bool gb_session_check_open(const gb_keeper *keeper, gb_error *err);

/* Wakes the guest. It also fails if the guest has failed to boot since the session arrived. */
bool gb_session_await_guest(gb_keeper *keeper, const gb_session *session, bool *ready,
                            gb_error *err);

/* Points the session at a process, which is then not forgotten, or at none. */
void gb_session_hold(gb_session *session, gb_process *process);

/* Answers a client that will not be served, and closes its connection. */
void gb_turn_away(int connection, gb_status status, const char *message);

#endif
