#include "worker/runs/retention.h"
#include "worker/sweep.h"

/* Records hold what hosts replied, so they go as soon as no script can use them. */
static bool run(gb_worker *worker, gb_error *err)
{
    return gb_runs_delete_replays(worker->db, err);
}

const gb_sweep gb_sweep_bridge = {"bridge", 60 * 1000, run, GB_EVERYWHERE};
