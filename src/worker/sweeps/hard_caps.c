/* Stores and destroys the sandboxes of runs with `keep` whose hard cap is near. The cap does not
 * wait, so these never queue behind the sandboxes of a lapse or a drain. */
#include "base/clock.h"
#include "worker/runs/keeping.h"
#include "worker/runs/sandboxes.h"
#include "worker/sweep.h"

/* A sandbox that stays busy cannot be put away, and is stored as it is when time runs short. */
static void beat_hard_cap(void *context, const gb_run *run)
{
    gb_worker *worker = context;
    const gb_handle *sandbox = &run->sandbox;
    int64_t margin_ms = gb_keep_margin_ms(sandbox);
    int64_t last_call_ms = sandbox->expires_at_ms - margin_ms / 2;
    gb_error logged;
    if (gb_wall_ms() >= sandbox->expires_at_ms - margin_ms &&
        gb_keep_may_try(worker->snapshots, run) &&
        !gb_sandboxes_put_away(worker->sandboxes, worker->calls, run, &logged) &&
        gb_wall_ms() >= last_call_ms && run->saved_at_ms < last_call_ms)
        gb_keep_save(worker->snapshots, run, &logged);
}

static bool run(gb_worker *worker, gb_error *err)
{
    GB_AUTO_RUNS runs = {0};
    if (!gb_keep_find_active(worker->snapshots, &runs, err))
        return false;
    gb_keep_for_each(&runs, beat_hard_cap, worker);
    return true;
}

const gb_sweep gb_sweep_hard_caps = {"hard_caps", 500, run, GB_EVERYWHERE};
