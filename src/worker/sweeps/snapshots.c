#include "worker/runs/snapshots.h"
#include "worker/sweep.h"

static bool run(gb_worker *worker, gb_error *err)
{
    return gb_snapshots_sweep(worker->snapshots, err);
}

const gb_sweep gb_sweep_snapshots = {"snapshots", 30 * 1000, run, GB_EVERYWHERE};
