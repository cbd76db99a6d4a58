#include "worker/calls/sandbox.h"

#include "base/clock.h"
#include "base/error.h"
#include "ports/values.h"
#include "worker/calls/restore.h"
#include "worker/calls/turns.h"
#include "worker/common/quotas.h"
#include "worker/egress/boundary.h"
#include "worker/egress/destinations.h"
#include "worker/executors/roster.h"
#include "worker/runs/placements.h"
#include "worker/runs/sandboxes.h"

#include <string.h>

static const gb_metric with_root = {"glovebox_root_sandboxes_total", GB_COUNTER,
                                    .help = "Sandboxes that were started with root."};
static const gb_metric latency = {"glovebox_provision_seconds", GB_HISTOGRAM,
                                  "How long a run waited for its sandbox.", "mechanism"};

/* Fails if, while the sandbox was being made, the lease ended, its executor was drained, or a
 * worker that took this one for dead gave the run another. */
static bool record(gb_run_call *call, const gb_new_sandbox *made, const gb_egress_policy *egress,
                   gb_error *err)
{
    GB_AUTO_FREE char *lists = gb_policy_to_text(egress);
    gb_restoration restored = gb_new_sandbox_restoration(made, &call->run);
    if (!gb_placement_record(call->worker->db, &call->run, made->executor, &made->handle, lists,
                             restored, err) ||
        !gb_run_call_refresh(call, err))
        return false;
    if (strcmp(call->run.sandbox.environment_id, made->handle.environment_id) != 0)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "the run's new sandbox was withdrawn: try again");
    call->provisioned = !restored.continues;
    return true;
}

gb_spec gb_run_spec(const gb_worker *worker, const gb_run *run, const gb_egress_policy *egress)
{
    return GB_INIT(gb_spec, .tenant_id = run->tenant_id, .run_id = run->id,
                   .lease_epoch = run->lease_epoch, .image_digest = run->image_digest,
                   .limits = run->limits, .root = run->root, .keep = run->keep != GB_KEEP_NOTHING,
                   .egress = *egress, .environment = gb_strings_vector(&worker->environment));
}

static bool make_sandbox(gb_run_call *call, const gb_egress_policy *egress, gb_error *err)
{
    gb_worker *worker = call->worker;
    gb_spec spec = gb_run_spec(worker, &call->run, egress);
    GB_AUTO_NEW_SANDBOX made = {0};
    int64_t started_ms = gb_now_ms();
    if (!gb_run_call_start_sandbox(call, &spec, &made, err))
        return false;
    gb_metric_add(worker->metrics, &latency, gb_mechanism_names[worker->config->sandbox.mechanism],
                  (double)(gb_now_ms() - started_ms) / 1000);
    gb_metric_add(worker->metrics, &with_root, NULL, spec.root);
    if (record(call, &made, egress, err))
        return true;
    gb_sandboxes_destroy(worker->sandboxes, made.executor, &made.handle);
    return false;
}

bool gb_run_check_allowed(const gb_run *run, const gb_tenant_settings *tenant, gb_error *err)
{
    if (!gb_tenant_may_use_image(tenant, run->image))
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the image \"%s\" is not among the tenant's images: choose one that GET "
                       "/v1/tenant lists, such as \"%s\"",
                       run->image, tenant->image);
    if (run->root && tenant->root != GB_ROOT_ALLOW)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "this server gives the tenant no root: its operator can allow it with "
                       "`glovebox setup --root`, or policy.root: allow");
    return gb_limits_check(&run->limits, &tenant->ceilings, err);
}

static bool reserve(gb_run_call *call, uint64_t cap, gb_error *err)
{
    gb_worker *worker = call->worker;
    int64_t budget_ms = (int64_t)worker->config->sandbox.start_budget_seconds * 1000;
    if (!cap || gb_placement_reserve(worker->db, &call->run, cap, 2 * budget_ms, err))
        return true;
    if (err->status != GB_EXECUTION_UNAVAILABLE)
        return false;
    /* This one is in the audit trail already. Admission turns later ones away before that. */
    gb_quotas_take_record(worker->quotas, call->run.tenant_id, GB_RECORD_AUDITED_REFUSAL);
    return gb_quotas_count_refusal(worker->quotas, "max_sandboxes");
}

static bool provision(gb_run_call *call, gb_error *err)
{
    gb_worker *worker = call->worker;
    gb_run before = call->run;
    GB_AUTO_TENANT_SETTINGS tenant = gb_boundary_tenant(worker->boundary, before.tenant_id);
    if (!gb_run_check_allowed(&before, &tenant, err))
        return GB_WRAP(err, "the settings have changed since the run began, so start another");
    if (!reserve(call, tenant.quotas.max_sandboxes, err))
        return false;
    if (make_sandbox(call, &tenant.egress.policy, err))
        return true;
    gb_error ignored; /* the reservation then runs out by itself */
    gb_placement_restore(worker->db, &before, gb_roster_may_regain(worker->roster), &ignored);
    return false;
}

/* Provisions, unless another call has done so since this one read the run. */
static bool provision_once(gb_run_call *call, gb_error *err)
{
    gb_run known = call->run;
    if (!gb_run_call_take_turn(call, GB_TURN_PROVISION, err))
        return false;
    bool done = gb_run_call_refresh(call, err);
    if (done && strcmp(call->run.sandbox.environment_id, known.sandbox.environment_id) == 0) {
        done = provision(call, err);
        if (done && *known.sandbox.environment_id)
            gb_sandboxes_destroy(call->worker->sandboxes, known.executor, &known.sandbox);
    }
    gb_run_call_give_turns(call, GB_TURN_PROVISION);
    return done;
}

bool gb_run_call_provision(gb_run_call *call, gb_error *err)
{
    return *call->run.sandbox.environment_id || provision_once(call, err);
}

bool gb_run_call_replace_sandbox(gb_run_call *call, gb_error *err)
{
    if (!call->run.fail_on_loss)
        return provision_once(call, err);
    return gb_run_call_refresh(call, err) &&
           gb_placement_abandon(call->worker->db, &call->run, err) &&
           GB_FAIL(err, GB_WORKSPACE_LOST,
                   "the run's sandbox is gone, and %s: resume the run to go on with %s",
                   call->run.keep ? "its latest changes may be too" : "its files with it",
                   gb_run_next_workspace(&call->run));
}

bool gb_run_call_recover(gb_run_call *call, gb_error *err)
{
    return err->status == GB_WORKSPACE_LOST && gb_run_call_replace_sandbox(call, err);
}

bool gb_run_call_workspace(gb_run_call *call, gb_workspace **workspace, gb_error *err)
{
    gb_execution *port;
    call->uses_workspace = true;
    return gb_run_call_provision(call, err) &&
           gb_roster_reach(call->worker->roster, &call->run, &port, err) &&
           gb_workspace_open(port, &call->run.sandbox, workspace, err);
}

bool gb_run_call_report_fresh(gb_run_call *call)
{
    if (!call->run.loss_unreported)
        return call->provisioned;
    /* A caller that has hung up will not see this result, so the news is kept for the next. */
    if (!gb_run_call_is_awaited(call))
        return true;
    /* A command that ran while this one waited for its turn may have reported it. */
    return gb_placement_claim_loss(call->worker->db, &call->run);
}
