/* The state of glovebox-keeper, which its loop's thread alone may touch. */
#ifndef GB_KEEPER_KEEPER_H
#define GB_KEEPER_KEEPER_H

#include "keeper/scanner.h"
#include "keeper/supervisor.h"
#include "wire/pump.h"

typedef struct gb_keeper gb_keeper;
typedef struct gb_session gb_session;

/* What a session does on each pass of the loop. It moves on by setting another step. After a
 * failure the client is told, and the session closes. */
typedef bool gb_step(gb_keeper *keeper, gb_session *session, gb_error *err);

/* One client's connection for a command, a process or a port. */
struct gb_session {
    gb_session *next;
    gb_link link;
    size_t slot;
    gb_step *step;         /* NULL once it is only sending the rest */
    bool listening;        /* its step takes frames */
    bool hung_up;          /* its client has, perhaps behind frames that are still unread */
    int64_t deadline;      /* when its step wants to run, even if nothing happens */
    bool wants_turn;       /* it is a command's, and that command is not over */
    uint64_t failed_boots; /* of the guest, when it began to wait for it */
    gb_process_request request;
    gb_order order;
    gb_process *process;

    bool attached; /* output from `cursor` on is kept for it */
    bool kills_on_detach;
    uint64_t cursor, dropped_bytes;
    size_t credit;   /* for its input */
    gb_buffer input; /* that the guest has had no room for */
    bool input_ended, input_complete;
    uint64_t fed;
    bool cancelled, abandoned, interrupted;
    bool tells_end; /* its result holds the end of the process and of its output */

    gb_result *result; /* from its scan until it is delivered */

    gb_opening opening;
    gb_pump pump;
    size_t unconfirmed; /* decisions of `process` that the client is storing */
};

struct gb_keeper {
    gb_monitor_message setup;
    gb_owned_spec bound; /* set before any client is let in */
    gb_supervisor supervisor;
    gb_scanner scanner;
    gb_session *sessions; /* in order of arrival */
    const gb_session *scanning_for;
    gb_watches watches;
    bool evicted;
};

#endif
