#include "worker/runs/leases.h"
#include "base/clock.h"
#include "worker/sweep.h"

#define INTERVAL_MS 500

/* A longer gap between two passes that succeed means that the worker or its database stalled. */
#define STALL_MS (INTERVAL_MS + 400)

static int64_t last_pass_ms, steady_since_ms; /* only the sweep's thread uses them */

static bool run(gb_worker *worker, gb_error *err)
{
    GB_DB_URGENTLY_FOR(NULL);
    /* Read first: however long renewing takes, no lease that it covers can then be due. */
    int64_t now_ms = gb_wall_ms();
    if (now_ms - last_pass_ms > STALL_MS || now_ms < steady_since_ms)
        steady_since_ms = now_ms;
    if (!gb_leases_renew_busy(worker->leases, err) ||
        !gb_leases_end_overdue(worker->leases, now_ms, steady_since_ms, err))
        return false;
    last_pass_ms = now_ms;
    return true;
}

const gb_sweep gb_sweep_leases = {"leases", INTERVAL_MS, run, GB_EVERYWHERE};
