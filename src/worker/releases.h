/* The sandboxes of leases that a sweep has ended. Destroying one can take a minute, for which no
 * other lease may wait. Any that are still here when the worker stops are left to the reaper. */
#ifndef GB_WORKER_RELEASES_H
#define GB_WORKER_RELEASES_H

#include "worker/runs.h"
#include "worker/worker.h"

typedef struct gb_releases gb_releases;

gb_releases *gb_releases_new(void);
void gb_releases_free(gb_releases *releases);

void gb_releases_add(gb_worker *worker, const gb_run *run);

/* Does gb_run_release_sandbox for each, oldest first. It never fails. */
bool gb_releases_run(gb_worker *worker, gb_error *err);

#endif
