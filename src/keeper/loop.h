/* The keeper's one loop, over the guest and every session. */
#ifndef GB_KEEPER_LOOP_H
#define GB_KEEPER_LOOP_H

#include "keeper/keeper.h"

/* Takes over a client's connection, for GB_MESSAGE_EXECUTE or GB_MESSAGE_PROCESSES. */
void gb_loop_admit(gb_keeper *keeper, gb_message_kind kind, int connection);

/* Runs every session, waits for something to happen or for `deadline`, and serves the guest.
 * Returns whether `fd` is readable. */
bool gb_loop_pass(gb_keeper *keeper, int fd, int64_t deadline);

#endif
