/* Sessions that are attached to a process, or that only write to one. */
#ifndef GB_KEEPER_ATTACH_H
#define GB_KEEPER_ATTACH_H

#include "keeper/keeper.h"

/* Sends the session's process's output from the session's cursor on, and takes its input, until the
 * process ends. A result follows. Returns true. */
bool gb_attach(gb_session *session);

/* Takes input until the client says that that is all. Returns true. */
bool gb_attach_input(gb_session *session);

/* For a session that is over. Its process is killed if the session asked for that. */
void gb_detach(gb_keeper *keeper, gb_session *session);

#endif
