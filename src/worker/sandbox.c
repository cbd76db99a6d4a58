#include "worker/sandbox.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "ports/values.h"
#include "worker/egress/boundary.h"
#include "worker/egress/destinations.h"
#include "worker/executors.h"

#include <inttypes.h>
#include <string.h>

#define THIS_LEASE "run_id = $1 AND lease_epoch = $2"
#define LEASE_OF(run) GB_SQL_TEXT((run)->id), GB_SQL_NUMBER((run)->lease_epoch)

static const gb_metric latency = {"glovebox_provision_seconds", GB_HISTOGRAM,
                                  "How long a run waited for its sandbox.", "mechanism"};
static const gb_metric lifetime = {"glovebox_sandbox_held_seconds_total", GB_COUNTER,
                                   .help = "Time that runs held sandboxes, counted at release."};

static void destroy(gb_worker *worker, const char *executor, const gb_handle *handle)
{
    gb_error err;
    /* An executor that is stopping too destroys its own. */
    if (!gb_executors_destroy(worker, executor, handle, &err) &&
        !(worker->stopping && err.status == GB_EXECUTION_UNAVAILABLE))
        GB_LOG(err.status == GB_SANDBOX_ESCAPE_SUSPECTED ? GB_ALERT : GB_WARNING,
               "sandbox.left_to_reaper", GB_TEXT("tenant", handle->tenant_id),
               GB_TEXT("run", handle->run_id), GB_TEXT("message", err.message));
    int64_t held_ms = GB_MIN(gb_wall_ms(), handle->expires_at_ms) - handle->created_at_ms;
    gb_metric_add(worker->metrics, &lifetime, NULL, (double)GB_MAX(held_ms, 0) / 1000);
}

void gb_run_release_sandbox(gb_worker *worker, const gb_run *run)
{
    if (!*run->sandbox.environment_id)
        return;
    destroy(worker, run->executor, &run->sandbox);
    gb_error err; /* if the handle stays, it is only destroyed once more */
    gb_db_run(worker->db,
              "UPDATE runs SET environment_id = NULL, sandbox_expires_at = NULL WHERE " THIS_LEASE,
              GB_VALUES(LEASE_OF(run)), NULL, &err);
}

/* Two equal times mark a place that is held, with no sandbox in it yet. */
static bool hold_place(gb_db *db, const gb_run *run, int64_t until_ms, gb_error *err)
{
    return gb_db_run(db,
                     "UPDATE runs SET sandbox_created_at = $3, sandbox_expires_at = $3 "
                     "WHERE " THIS_LEASE,
                     GB_VALUES(LEASE_OF(run), GB_SQL_NUMBER(until_ms)), NULL, err);
}

/* After a failure to provision. In a cluster the sandbox that was to be replaced may only be out
 * of reach, so the run keeps it. If this fails too, the place runs out by itself. */
static void restore_place(gb_worker *worker, const gb_run *before)
{
    const gb_handle *old = &before->sandbox;
    bool kept = worker->roster && *old->environment_id;
    gb_error ignored;
    gb_db_run(worker->db,
              "UPDATE runs SET sandbox_created_at = $3, sandbox_expires_at = $4 "
              "WHERE COALESCE(environment_id, '') = $5 AND " THIS_LEASE,
              GB_VALUES(LEASE_OF(before), GB_SQL_NUMBER(kept ? old->created_at_ms : 0),
                        GB_SQL_NUMBER(kept ? old->expires_at_ms : 0),
                        GB_SQL_TEXT(old->environment_id)),
              NULL, &ignored);
}

static bool reserve(gb_db *tx, void *context, gb_error *err)
{
    const gb_run_call *call = context;
    const gb_config *config = call->worker->config;
    int64_t now_ms = gb_wall_ms();
    GB_AUTO(gb_rows) *rows = NULL;
    /* The concatenation keeps the planner off the index of all the tenant's past runs. */
    if (!gb_db_run(tx,
                   "SELECT COUNT(*) FROM runs WHERE state = 'active' AND tenant_id || '' = $1 AND "
                   "run_id <> $2 AND sandbox_expires_at > $3",
                   GB_VALUES(GB_SQL_TEXT(call->run.tenant_id), GB_SQL_TEXT(call->run.id),
                             GB_SQL_NUMBER(now_ms)),
                   &rows, err))
        return false;
    if ((uint64_t)gb_rows_number(rows, 0, 0) >= config->worker.tenant_sandboxes)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "the tenant has %" PRIu64 " sandboxes, which is tenants.max_sandboxes: "
                       "finish or suspend a run, then try again",
                       config->worker.tenant_sandboxes);
    return hold_place(tx, &call->run, now_ms + 2000 * (int64_t)config->sandbox.start_budget_seconds,
                      err);
}

/* Fails if, while the sandbox was being made, the lease ended, its executor was drained, or a
 * worker that took this one for dead gave the run another. */
static bool record(gb_run_call *call, const char *executor, const gb_handle *handle,
                   const gb_egress_policy *egress, gb_error *err)
{
    const char *replaced = call->run.sandbox.environment_id;
    GB_AUTO_FREE char *lists = gb_policy_to_text(egress);
    return gb_db_run(call->worker->db,
                     "UPDATE runs SET environment_id = $3, sandbox_created_at = $4, "
                     "sandbox_expires_at = $5, loss_unreported = $6, sandbox_egress = $7, "
                     "executor = $8 WHERE state = 'active' AND COALESCE(environment_id, '') = $9 "
                     "AND $8 NOT IN (SELECT address FROM drained_executors) AND " THIS_LEASE,
                     GB_VALUES(LEASE_OF(&call->run), GB_SQL_TEXT(handle->environment_id),
                               GB_SQL_NUMBER(handle->created_at_ms),
                               GB_SQL_NUMBER(handle->expires_at_ms), GB_SQL_NUMBER(*replaced != 0),
                               GB_SQL_TEXT(lists), GB_SQL_TEXT(executor), GB_SQL_TEXT(replaced)),
                     NULL, err) &&
           gb_run_call_refresh(call, err) &&
           (strcmp(call->run.sandbox.environment_id, handle->environment_id) == 0 ||
            GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                    "the run's new sandbox was withdrawn: try again"));
}

static bool fill_place(gb_run_call *call, gb_error *err)
{
    gb_worker *worker = call->worker;
    const gb_run *run = &call->run;
    GB_AUTO_SETTINGS egress = gb_boundary_settings(worker->boundary);
    gb_spec spec = GB_INIT(gb_spec, .tenant_id = run->tenant_id, .run_id = run->id,
                           .lease_epoch = run->lease_epoch, .image_digest = run->image_digest,
                           .limits = run->limits, .egress = egress.policy,
                           .environment = gb_strings_vector(&worker->environment));
    gb_handle handle;
    char executor[GB_EXECUTOR_ADDRESS_SIZE];
    int64_t started_ms = gb_now_ms();
    if (!gb_executors_provision(worker, &spec, executor, &handle, err))
        return false;
    gb_metric_add(worker->metrics, &latency, gb_mechanism_names[worker->config->sandbox.mechanism],
                  (double)(gb_now_ms() - started_ms) / 1000);
    call->provisioned = record(call, executor, &handle, &spec.egress, err);
    if (!call->provisioned)
        destroy(worker, executor, &handle);
    return call->provisioned;
}

static bool provision(gb_run_call *call, gb_error *err)
{
    gb_worker *worker = call->worker;
    gb_run before = call->run;
    if (worker->config->worker.tenant_sandboxes &&
        !gb_db_transact(worker->db, before.tenant_id, GB_DB_ORDINARY, reserve, call, err))
        return false;
    if (fill_place(call, err))
        return true;
    restore_place(worker, &before);
    return false;
}

/* Provisions, unless another call has done so since this one read the run. */
static bool move_on(gb_run_call *call, gb_error *err)
{
    gb_run known = call->run;
    if (!gb_run_call_take_turn(call, GB_TURN_PROVISION, err))
        return false;
    bool done = gb_run_call_refresh(call, err);
    if (done && strcmp(call->run.sandbox.environment_id, known.sandbox.environment_id) == 0) {
        done = provision(call, err);
        if (done && *known.sandbox.environment_id)
            destroy(call->worker, known.executor, &known.sandbox);
    }
    gb_run_call_give_turn(call, GB_TURN_PROVISION);
    return done;
}

bool gb_run_call_provision(gb_run_call *call, gb_error *err)
{
    return *call->run.sandbox.environment_id || move_on(call, err);
}

bool gb_run_call_replace_sandbox(gb_run_call *call, gb_error *err)
{
    if (!call->run.fail_on_loss)
        return move_on(call, err);
    return gb_run_call_refresh(call, err) && hold_place(call->worker->db, &call->run, 0, err) &&
           GB_FAIL(err, GB_WORKSPACE_LOST,
                   "the run's sandbox is gone, and its files with it: resume the run to go on "
                   "with an empty workspace");
}

/* Asks a question of the workspace, since opening one need not notice that it is gone. */
static bool open_live(const gb_run_call *call, gb_workspace **workspace, gb_error *err)
{
    GB_AUTO(gb_workspace) *opened = NULL;
    char root[GB_PATH_SIZE];
    gb_execution *port;
    if (!gb_executors_reach(call->worker, &call->run, &port, err) ||
        !gb_workspace_open(port, &call->run.sandbox, &opened, err) ||
        !gb_workspace_resolve(opened, "", 0, root, err))
        return false;
    *workspace = GB_TAKE(opened);
    return true;
}

bool gb_run_call_workspace(gb_run_call *call, gb_workspace **workspace, gb_error *err)
{
    if (!gb_run_call_provision(call, err))
        return false;
    return open_live(call, workspace, err) ||
           (err->status == GB_WORKSPACE_LOST && gb_run_call_replace_sandbox(call, err) &&
            open_live(call, workspace, err));
}

bool gb_run_call_report_fresh(gb_run_call *call)
{
    if (!call->run.loss_unreported)
        return call->provisioned;
    /* A caller that has hung up will not see this result, so the news is kept for the next. */
    if (gb_cancel_fired(call->caller.cancel) && !call->cancelled_as)
        return true;
    GB_AUTO(gb_rows) *rows = NULL;
    gb_error err; /* at worst, the next command reports it again */
    /* A command that ran while this one waited for its turn may have reported it. */
    return !gb_db_run(
               call->worker->db,
               "UPDATE runs SET loss_unreported = 0 WHERE run_id = $1 AND environment_id = $2 "
               "AND loss_unreported = 1 RETURNING run_id",
               GB_VALUES(GB_SQL_TEXT(call->run.id), GB_SQL_TEXT(call->run.sandbox.environment_id)),
               &rows, &err) ||
           gb_rows_count(rows) > 0;
}
