/* A run's lease: keeping it, ending it and granting the next. Each change is one statement that
 * names the state it expects, so two that race cannot both win. Whoever ends a lease cancels its
 * calls and destroys its sandbox. */
#ifndef GB_WORKER_RUNS_LEASES_H
#define GB_WORKER_RUNS_LEASES_H

#include "worker/runs/run.h"

typedef struct gb_leases {
    gb_db *db;
    const gb_instance *self;
    struct gb_calls *calls;
    struct gb_sandboxes *sandboxes;
} gb_leases;

/* Restarts the lease's clock. Fails as gb_run_check_active does if the lease has ended. */
bool gb_lease_renew(const gb_leases *leases, gb_run *run, gb_error *err);

/* The same, but skips the write if the last one is recent, which spares most calls one. */
bool gb_lease_touch(const gb_leases *leases, gb_run *run, gb_error *err);

/* Keeps the lease of each run that has a call in flight. */
bool gb_leases_renew_busy(const gb_leases *leases, gb_error *err);

/* Suspends, finishes or cancels. Repeating that does no harm, nor does cancelling an ended run. A
 * run with `keep` is suspended only if its sandbox can be stored, and otherwise stays active.
 * If that sandbox has gone with work in it, the run is suspended and this is GB_WORKSPACE_LOST. */
bool gb_lease_end(const gb_leases *leases, const gb_run *run, gb_run_state state, gb_error *err);

/* Grants the next epoch. That ends an active run's lease, and so fences its holder. */
bool gb_lease_resume(const gb_leases *leases, const gb_run *run, gb_error *err);

/* When heartbeats could get through. */
typedef struct gb_uptime {
    int64_t steady_since_ms;        /* all the time from then on */
    int64_t mark_ms, after_mark_ms; /* and after the first, for at least the second in all */
} gb_uptime;

/* Expires the runs whose deadline has passed, and suspends those whose lease has lapsed. None
 * lapses until heartbeats could get through for its whole length: either without a break, or in all
 * since it ran out. */
bool gb_leases_end_overdue(const gb_leases *leases, int64_t now_ms, const gb_uptime *uptime,
                           gb_error *err);

/* Lapses every lease that the worker with that id was the last to serve, but for runs with `keep`,
 * whose sandboxes wait for another worker. */
bool gb_leases_lapse_worker(const gb_leases *leases, const char *worker_id, gb_error *err);

/* Gives each of a dead worker's leases to the worker, if any, whose call holds one of its turns. It
 * needs PostgreSQL. */
bool gb_leases_hand_over(const gb_leases *leases, const char *dead_id, gb_error *err);

#endif
