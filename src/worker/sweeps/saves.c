/* Stores the sandboxes of runs with `keep` now and then, so that a crash costs little. */
#include "base/clock.h"
#include "worker/runs/keeping.h"
#include "worker/sweep.h"

#define DRAINING_INTERVAL_MS 10000 /* so that the stop which follows has little left to store */

static void save_if_due(void *context, const gb_run *run)
{
    gb_worker *worker = context;
    int64_t interval_ms = (int64_t)worker->config->storage.snapshots.interval_seconds * 1000;
    if (worker->self.draining)
        interval_ms = GB_MIN(interval_ms, DRAINING_INTERVAL_MS);
    gb_error logged;
    if (!worker->self.stopping && gb_wall_ms() - run->save_tried_at_ms >= interval_ms)
        gb_keep_save(worker->snapshots, run, &logged);
}

static bool run(gb_worker *worker, gb_error *err)
{
    GB_AUTO_RUNS runs = {0};
    if (!gb_keep_find_active(worker->snapshots, &runs, err))
        return false;
    gb_keep_for_each(&runs, save_if_due, worker);
    return true;
}

const gb_sweep gb_sweep_saves = {"saves", 1000, run, GB_EVERYWHERE};
