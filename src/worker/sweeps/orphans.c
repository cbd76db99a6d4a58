/* Rare, because it lists the whole artifact store. */
#include "worker/common/artifacts.h"
#include "worker/common/times.h"
#include "worker/runs/snapshots.h"
#include "worker/sweep.h"

static bool run(gb_worker *worker, gb_error *err)
{
    return gb_artifacts_sweep_orphans(worker->artifacts, err) &&
           gb_snapshots_sweep_orphans(worker->snapshots, err);
}

const gb_sweep gb_sweep_orphans = {"orphans", GB_DAY_MS, run, GB_EVERYWHERE};
