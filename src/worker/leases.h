/* A run's lease: keeping it, ending it and granting the next. Each change is one statement that
 * names the state it expects, so two that race cannot both win. Whoever ends a lease cancels its
 * calls and destroys its sandbox. */
#ifndef GB_WORKER_LEASES_H
#define GB_WORKER_LEASES_H

#include "worker/runs.h"

/* Restarts the lease's clock. Fails as gb_run_check_active does if the lease has ended. */
bool gb_lease_renew(gb_worker *worker, gb_run *run, gb_error *err);

/* The same, but skips the write if the last one was a moment ago, which spares most calls one. */
bool gb_lease_touch(gb_worker *worker, gb_run *run, gb_error *err);

/* Keeps the lease of each run that has a call in flight. */
bool gb_leases_renew_busy(gb_worker *worker, gb_error *err);

/* Suspends, finishes or cancels. Repeating that does no harm, nor does cancelling an ended run. */
bool gb_lease_end(gb_worker *worker, const gb_run *run, gb_run_state state, gb_error *err);

/* Grants the next epoch. An active run's lease is ended first, which fences its holder. */
bool gb_lease_resume(gb_worker *worker, const gb_run *run, gb_error *err);

/* Expires the runs whose deadline has passed, and suspends those whose lease has lapsed. */
bool gb_leases_end_overdue(gb_worker *worker, int64_t now_ms, gb_error *err);

/* Lapses every lease that the worker with that id was the last to serve. */
bool gb_leases_lapse_worker(gb_worker *worker, const char *worker_id, gb_error *err);

/* Answers the reaper, as gb_executor_options asks. `context` is the worker. */
bool gb_lease_is_current(void *context, const gb_handle *handle);

#endif
