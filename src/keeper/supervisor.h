/* All that runs in the sandbox: it starts processes, hears the guest, keeps the time and holds them
 * to the limits. It knows of no client. The guest is hostile, and nonsense costs it its kernel. */
#ifndef GB_KEEPER_SUPERVISOR_H
#define GB_KEEPER_SUPERVISOR_H

#include "keeper/gauge.h"
#include "keeper/table.h"
#include "wire/relay.h"

#include <stdatomic.h>

/* A stream to one of the guest's services, while it is being opened. */
typedef struct gb_opening {
    struct gb_opening *next;
    uint32_t id;     /* 0 once it is answered */
    int socket;      /* then the caller's end, or -1 */
    uint32_t stream; /* and its id in the relay */
    int cause;       /* an errno, if that is -1 */
} gb_opening;

typedef struct gb_supervisor {
    const gb_spec *spec;
    gb_guest guest;
    gb_relay relay;
    gb_table table;
    gb_grants grants;
    gb_process *run_grant; /* or NULL; see run_grant.h */
    gb_gauge gauge;
    gb_opening *openings;
    uint64_t serial;
    uint32_t last_id;
    size_t slot;
    int64_t next_look;
    bool halting;            /* as soon as the kills under way are done */
    int64_t leftovers_by;    /* while the guest kills those, else GB_NEVER */
    bool measuring;          /* MEASURE has not been answered */
    gb_kill_reason ended_by; /* once the executor has ended the sandbox */

    gb_sandbox_event events[GB_SANDBOX_EVENTS_MAX]; /* that no result has carried yet */
    size_t event_count;

    /* Other threads count the uploads, which can fill the volume too. */
    atomic_uint uploads_begun, uploads_ended;
    unsigned uploads_ended_before;
    atomic_bool has_processes; /* for those threads; it is set before the guest hears of one */
} gb_supervisor;

void gb_supervisor_init(gb_supervisor *self, const gb_monitor_message *setup, const gb_spec *spec,
                        gb_workspace *volume);
void gb_supervisor_release(gb_supervisor *self);

/* Wakes the guest. Returns whether it can take a process or a stream now. */
bool gb_supervisor_prepare(gb_supervisor *self);

/* Both need that. A request with no id starts a command, and `bridge` is where its calls go. */
bool gb_supervisor_spawn(gb_supervisor *self, const gb_order *order,
                         const gb_process_request *request, gb_link *bridge, gb_process **process,
                         gb_error *err);
bool gb_supervisor_open(gb_supervisor *self, gb_stream_request request, gb_opening *opening,
                        gb_error *err);
void gb_supervisor_abandon(gb_supervisor *self, gb_opening *opening);

/* As gb_process_signal, but SIGKILL also ends what a process left behind when it exited. */
void gb_supervisor_signal(gb_supervisor *self, gb_process *process, uint32_t signal);

/* Has the guest report each process's usage, unless there is none. */
void gb_supervisor_measure(gb_supervisor *self);

/* Keeps an event for the next result, unless the same one waits already. */
void gb_supervisor_note(gb_supervisor *self, gb_sandbox_event_kind kind, const char *message);

/* Kills everything, for good. */
void gb_supervisor_end(gb_supervisor *self, gb_kill_reason reason);

/* Takes what the guest has said, and sends it nothing yet. */
void gb_supervisor_hear(gb_supervisor *self);

/* One pass of the loop, before and after its wait. */
void gb_supervisor_watch(gb_supervisor *self, gb_watches *watches);
void gb_supervisor_serve(gb_supervisor *self, const gb_watches *watches);

#endif
