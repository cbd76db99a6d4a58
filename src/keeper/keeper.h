/* glovebox-keeper: the one process on the host that reads what a sandbox wrote.
 *
 * There is one for each sandbox. It has a host user of its own, no network, no other process in
 * sight, the volume as its root directory and a system call filter. It trusts the executor, checks
 * what clients send, and treats the guest and the volume as hostile.
 *
 * The main thread takes the executor's notices. One thread owns the guest and runs commands in
 * turn, and each file operation has a thread of its own. */
#ifndef GB_KEEPER_KEEPER_H
#define GB_KEEPER_KEEPER_H

#include "wire/codec.h"
#include "wire/monitor.h"

#include <stdatomic.h>

typedef struct gb_keeper {
    gb_notice setup;
    gb_workspace *volume;
    gb_owned_spec bound; /* set before any client is let in */

    int queue[2]; /* a pipe of the connections that wait for their turn */
    atomic_int waiting;
    atomic_int file_operations;

    gb_cancel *ending;
    _Atomic gb_kill_reason end_reason;
    atomic_bool evicted;
} gb_keeper;

/* Asks the executor. `fd`, if not NULL, gets the descriptor that comes with the answer. If the
 * executor has gone there is nothing left to keep, and the process exits. */
gb_usage gb_plead(gb_plea plea, int *fd);

/* Answers a client that will not be served, and closes its connection. */
void gb_turn_away(int connection, gb_status status, const char *message);

/* Serves one file operation, and closes the connection. */
void gb_serve_files(gb_keeper *keeper, int connection);

/* Boots the guest and runs commands, until the sandbox ends. */
void gb_run_commands(gb_keeper *keeper);

bool gb_keeper_confine(gb_error *err);

#endif
