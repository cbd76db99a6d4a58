/* Stores and destroys the sandboxes of runs with `keep` whose lease has lapsed, or whose executor
 * is drained. */
#include "base/clock.h"
#include "base/log.h"
#include "worker/runs/keeping.h"
#include "worker/runs/placements.h"
#include "worker/runs/sandboxes.h"
#include "worker/sweep.h"

#define REQUEST_MS 10000  /* for which a suspend is left to the request that asked for it */
#define GIVE_UP_MS 120000 /* after a lease ended, at which its sandbox goes unstored */

static bool put_away(gb_worker *worker, const gb_run *run)
{
    gb_error logged;
    return gb_sandboxes_put_away(worker->sandboxes, worker->calls, run, &logged);
}

static void try_to_put_away(void *context, const gb_run *run)
{
    gb_worker *worker = context;
    if (gb_keep_may_try(worker->snapshots, run))
        put_away(worker, run);
}

/* One that is still being stored is left to its writer. */
static void put_away_or_give_up(void *context, const gb_run *run)
{
    gb_worker *worker = context;
    bool written = true;
    gb_error err;
    if (!gb_snapshot_is_being_written(worker->db, run->id, &written, &err) || written ||
        worker->self.stopping || put_away(worker, run) || worker->self.stopping)
        return;
    gb_run now;
    if (!gb_run_find(worker->db, NULL, run->id, &now, &err) || !gb_run_awaits_saving(&now) ||
        now.lease_epoch != run->lease_epoch)
        return;
    GB_LOG(GB_ALERT, "snapshot.given_up", GB_TEXT("tenant", run->tenant_id),
           GB_TEXT("run", run->id));
    gb_sandboxes_release(worker->sandboxes, run);
}

static void act_on(gb_worker *worker, gb_run_list *runs, void (*act)(void *, const gb_run *))
{
    gb_keep_for_each(runs, act, worker);
    gb_run_list_release(runs);
}

static bool run(gb_worker *worker, gb_error *err)
{
    gb_snapshots *snapshots = worker->snapshots;
    int64_t now = gb_wall_ms();
    GB_AUTO_RUNS runs = {0};
    if (!gb_keep_find_suspended(snapshots, now - REQUEST_MS, now, &runs, err))
        return false;
    bool any_suspended = runs.count > 0;
    act_on(worker, &runs, try_to_put_away);
    if (any_suspended &&
        !gb_keep_find_suspended(snapshots, now - GIVE_UP_MS, now - GIVE_UP_MS, &runs, err))
        return false;
    act_on(worker, &runs, put_away_or_give_up);
    if (!gb_keep_find_drained(snapshots, &runs, err))
        return false;
    act_on(worker, &runs, try_to_put_away);
    return true;
}

const gb_sweep gb_sweep_last_saves = {"last_saves", 500, run, GB_EVERYWHERE};
