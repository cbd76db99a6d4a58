#include "worker/runs/sandboxes.h"
#include "worker/sweep.h"

static bool run(gb_worker *worker, gb_error *err)
{
    (void)err;
    gb_snapshots_retry_drops(worker->snapshots);
    gb_sandboxes_release_queued(worker->sandboxes);
    return true;
}

const gb_sweep gb_sweep_releases = {"releases", 250, run, GB_EVERYWHERE};
