#include "worker/runs/leases.h"
#include "base/clock.h"
#include "worker/sweep.h"

#define INTERVAL_MS 500

/* A longer gap between two passes that succeed means that the worker or its database stalled. */
#define STALL_MS (INTERVAL_MS + 400)

/* Only the sweep's thread uses these. Each pass that succeeds counts as one interval of uptime,
 * however often the worker stalls. Mark 0 is set at every second pass, mark 1 at every fourth, and
 * so on, so there is one to suit a lease of any length. */
static int64_t last_pass_ms, steady_since_ms, marks_ms[64];
static uint64_t passes;

static bool run(gb_worker *worker, gb_error *err)
{
    GB_DB_URGENTLY_FOR(NULL);
    /* Read first: however long renewing takes, no lease that it covers can then be due. */
    int64_t now_ms = gb_wall_ms();
    if (now_ms - last_pass_ms > STALL_MS || now_ms < steady_since_ms)
        steady_since_ms = now_ms;
    int mark = __builtin_ctzll(passes + 1);
    gb_uptime uptime = {steady_since_ms, marks_ms[mark], (int64_t)INTERVAL_MS << (mark + 1)};
    if (!gb_leases_renew_busy(worker->leases, err) ||
        !gb_leases_end_overdue(worker->leases, now_ms, &uptime, err))
        return false;
    marks_ms[mark] = last_pass_ms = now_ms;
    passes++;
    return true;
}

const gb_sweep gb_sweep_leases = {"leases", INTERVAL_MS, run, GB_EVERYWHERE};
