/* Destroying the sandboxes of leases that have ended. A failure is left to the reaper. */
#ifndef GB_WORKER_RUNS_SANDBOXES_H
#define GB_WORKER_RUNS_SANDBOXES_H

#include "worker/common/metrics.h"
#include "worker/egress/followers.h"
#include "worker/executors/roster.h"
#include "worker/runs/snapshots.h"

typedef struct gb_sandboxes gb_sandboxes;
struct gb_calls;

gb_sandboxes *gb_sandboxes_new(gb_db *db, const gb_instance *self, gb_roster *roster,
                               gb_followers *followers, gb_snapshots *snapshots,
                               gb_metrics *metrics);
void gb_sandboxes_free(gb_sandboxes *sandboxes);

void gb_sandboxes_destroy(gb_sandboxes *sandboxes, const char *executor, const gb_handle *handle);

/* Destroys the run's sandbox, if it has one, and takes it out of the run's row. */
void gb_sandboxes_release(gb_sandboxes *sandboxes, const gb_run *run);

/* The same for a run with `keep` that is suspended or idle, but stores the sandbox first. If that
 * fails, the sandbox is left as it was. */
bool gb_sandboxes_put_away(gb_sandboxes *sandboxes, struct gb_calls *calls, const gb_run *run,
                           gb_error *err);

/* gb_sandboxes_release in two steps, for a sweep: destroying can take a minute, for which no other
 * lease may wait. Any that are still queued when the worker stops are left to the reaper. */
void gb_sandboxes_queue_release(gb_sandboxes *sandboxes, const gb_run *run);
void gb_sandboxes_release_queued(gb_sandboxes *sandboxes);

#endif
