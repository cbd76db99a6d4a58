#include "worker/runs/sandboxes.h"

#include "base/clock.h"
#include "base/lock.h"
#include "base/log.h"
#include "worker/runs/keeping.h"
#include "worker/runs/placements.h"

static const gb_metric lifetime = {"glovebox_sandbox_held_seconds_total", GB_COUNTER,
                                   .help = "Time that runs held sandboxes, counted at release."};

struct gb_sandboxes {
    gb_db *db;
    const gb_instance *self;
    gb_roster *roster;
    gb_followers *followers;
    gb_snapshots *snapshots;
    gb_metrics *metrics;
    pthread_mutex_t lock;
    gb_buffer queued; /* of gb_run, oldest first */
};

gb_sandboxes *gb_sandboxes_new(gb_db *db, const gb_instance *self, gb_roster *roster,
                               gb_followers *followers, gb_snapshots *snapshots,
                               gb_metrics *metrics)
{
    gb_sandboxes *sandboxes = gb_alloc(sizeof *sandboxes);
    *sandboxes = (gb_sandboxes){
        db, self, roster, followers, snapshots, metrics, .lock = PTHREAD_MUTEX_INITIALIZER};
    return sandboxes;
}

void gb_sandboxes_free(gb_sandboxes *sandboxes)
{
    if (sandboxes)
        gb_buffer_release(&sandboxes->queued);
    free(sandboxes);
}

void gb_sandboxes_destroy(gb_sandboxes *sandboxes, const char *executor, const gb_handle *handle)
{
    gb_error err;
    /* An executor that is stopping too destroys its own. */
    if (!gb_roster_destroy(sandboxes->roster, executor, handle, &err) &&
        !(sandboxes->self->stopping && err.status == GB_EXECUTION_UNAVAILABLE))
        GB_LOG(err.status == GB_SANDBOX_ESCAPE_SUSPECTED ? GB_ALERT : GB_WARNING,
               "sandbox.left_to_reaper", GB_TEXT("tenant", handle->tenant_id),
               GB_TEXT("run", handle->run_id), GB_TEXT("message", err.message));
    int64_t held_ms = GB_MIN(gb_wall_ms(), handle->expires_at_ms) - handle->created_at_ms;
    gb_metric_add(sandboxes->metrics, &lifetime, NULL, (double)GB_MAX(held_ms, 0) / 1000);
}

void gb_sandboxes_release(gb_sandboxes *sandboxes, const gb_run *run)
{
    if (!*run->sandbox.environment_id)
        return;
    gb_followers_take_over(sandboxes->followers, run);
    gb_sandboxes_destroy(sandboxes, run->executor, &run->sandbox);
    gb_error err; /* if the handle stays, it is only destroyed once more */
    gb_placement_clear(sandboxes->db, run, &err);
}

bool gb_sandboxes_put_away(gb_sandboxes *sandboxes, struct gb_calls *calls, const gb_run *run,
                           gb_error *err)
{
    if (!*run->sandbox.environment_id)
        return true;
    gb_followers_take_over(sandboxes->followers, run);
    if (gb_keep_save_last(sandboxes->snapshots, calls, run, err))
        gb_sandboxes_destroy(sandboxes, run->executor, &run->sandbox);
    else if (err->status == GB_WORKSPACE_LOST && run->state == GB_RUN_SUSPENDED)
        gb_sandboxes_release(sandboxes, run);
    else
        return false;
    return true;
}

void gb_sandboxes_queue_release(gb_sandboxes *sandboxes, const gb_run *run)
{
    GB_LOCKED(&sandboxes->lock);
    if (*run->sandbox.environment_id)
        gb_buffer_append(&sandboxes->queued, run, sizeof *run);
}

static gb_buffer take_queued(gb_sandboxes *sandboxes)
{
    GB_LOCKED(&sandboxes->lock);
    gb_buffer taken = sandboxes->queued;
    sandboxes->queued = (gb_buffer){0};
    return taken;
}

void gb_sandboxes_release_queued(gb_sandboxes *sandboxes)
{
    GB_AUTO_BUFFER runs = take_queued(sandboxes);
    for (size_t i = 0; i < runs.length / sizeof(gb_run) && !sandboxes->self->stopping; i++)
        gb_sandboxes_release(sandboxes, (const gb_run *)runs.data + i);
}
