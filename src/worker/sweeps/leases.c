#include "worker/runs/leases.h"
#include "base/clock.h"
#include "worker/sweep.h"

static bool run(gb_worker *worker, gb_error *err)
{
    /* Read first: however long renewing takes, no lease that it covers can then be due. */
    int64_t now_ms = gb_wall_ms();
    return gb_leases_renew_busy(worker->leases, err) &&
           gb_leases_end_overdue(worker->leases, now_ms, err);
}

const gb_sweep gb_sweep_leases = {"leases", 500, run, GB_EVERYWHERE};
