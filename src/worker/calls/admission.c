#include "worker/calls/admission.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/lock.h"
#include "base/text.h"
#include "worker/calls/audit.h"
#include "worker/calls/list.h"
#include "worker/calls/restore.h"
#include "worker/calls/sandbox.h"
#include "worker/calls/turns.h"
#include "worker/common/quotas.h"
#include "worker/egress/boundary.h"
#include "worker/runs/leases.h"
#include "worker/runs/placements.h"

#include <inttypes.h>
#include <string.h>

const gb_metric gb_metric_kills = {"glovebox_command_kills_total", GB_COUNTER,
                                   "Commands that were killed.", "reason"};

bool gb_admit_requests(gb_worker *worker, const gb_principal *principal, size_t count,
                       gb_error *err)
{
    gb_tenant_quotas quotas = gb_boundary_quotas(worker->boundary, principal->tenant_id);
    return gb_quotas_admit_requests(worker->quotas, principal->tenant_id, &quotas, count, err);
}

static bool enter(gb_run_call *call, uint64_t cap, gb_error *err)
{
    gb_calls *calls = call->worker->calls;
    GB_LOCKED(&calls->lock);
    if (call->worker->self.stopping)
        return gb_instance_admits(&call->worker->self, err);
    size_t count = gb_calls_count_tenant_locked(calls, call->caller.principal->tenant_id);
    if (count >= cap) {
        gb_error_set(err, GB_EXECUTION_UNAVAILABLE,
                     "the tenant has %zu calls in flight, which is tenants.max_calls: "
                     "wait for one to end",
                     count);
        return gb_quotas_count_refusal(call->worker->quotas, "max_calls");
    }
    call->next = calls->first;
    calls->first = call;
    return true;
}

static void leave(gb_run_call *call)
{
    gb_calls *calls = call->worker->calls;
    GB_LOCKED(&calls->lock);
    gb_run_call **link = &calls->first;
    while (*link != call)
        link = &(*link)->next;
    *link = call->next;
}

static bool admit(gb_run_call *call, gb_error *err)
{
    if (!gb_run_call_refresh(call, err) || !gb_run_call_await_closing(call, err) ||
        !gb_lease_touch(call->worker->leases, &call->run, err))
        return false;
    call->caller.lease_epoch = call->run.lease_epoch;
    gb_calls_admit(call->worker->calls, call);
    return true;
}

static bool needs_sandbox(const char *tool)
{
    static const char *const families[] = {"sandbox.", "workspace.", "files.", "fs.",
                                           "process.start"};
    for (size_t i = 0; i < GB_COUNT(families); i++)
        if (gb_starts_with(tool, families[i]))
            return true;
    return false;
}

/* A call learns that there is no place for its sandbox only after it has been stored. A tenant that
 * keeps asking is told sooner, so that its retries do not fill the audit trail. */
static bool check_place(const gb_run_call *call, uint64_t cap, gb_error *err)
{
    gb_worker *worker = call->worker;
    const gb_run *run = &call->run;
    gb_sandbox_state state = gb_run_sandbox_state(run);
    uint64_t count;
    if (!cap || state == GB_SANDBOX_LIVE || state == GB_SANDBOX_RESERVED ||
        !needs_sandbox(call->tool) ||
        gb_quotas_has_record(worker->quotas, run->tenant_id, GB_RECORD_AUDITED_REFUSAL))
        return true;
    if (!gb_placements_count(worker->db, run->tenant_id, &count, err))
        return false;
    if (count < cap)
        return true;
    gb_error_set(err, GB_EXECUTION_UNAVAILABLE,
                 "the tenant still has all %" PRIu64
                 " sandboxes of tenants.max_sandboxes: end a run, then try again",
                 cap);
    return gb_quotas_count_refusal(worker->quotas, "max_sandboxes");
}

/* Calls about processes and ports start no sandbox, but one that was put away may hold theirs. */
static bool wake(gb_run_call *call, gb_error *err)
{
    gb_sandbox_state state = gb_run_sandbox_state(&call->run);
    if (!*call->run.snapshot_id || state == GB_SANDBOX_LIVE || needs_sandbox(call->tool) ||
        !(gb_starts_with(call->tool, "process.") || gb_starts_with(call->tool, "ports.")))
        return true;
    return *call->run.sandbox.environment_id ? gb_run_call_replace_sandbox(call, err)
                                             : gb_run_call_provision(call, err);
}

bool gb_run_call_begin(gb_worker *worker, const gb_caller *caller, const char *tool,
                       const json_t *audited, gb_run_call **call, gb_error *err)
{
    GB_AUTO_FREE gb_run_call *made = gb_alloc(sizeof *made);
    made->worker = worker;
    made->caller = *caller;
    made->tool = tool;
    made->started_ms = gb_now_ms();
    made->exit_code = -1;
    gb_new_id(made->id);
    const char *tenant_id = caller->principal->tenant_id;
    gb_tenant_quotas quotas = gb_boundary_quotas(worker->boundary, tenant_id);
    /* Listed before the run is read: a lease that ends meanwhile is seen, or cancels the call. */
    bool entered = enter(made, quotas.max_calls, err);
    bool admitted = entered && admit(made, err) && check_place(made, quotas.max_sandboxes, err);
    if (!admitted || !gb_audit_begin(made, audited, err)) {
        if (entered)
            leave(made);
        if (!admitted &&
            (err->status != GB_EXECUTION_UNAVAILABLE ||
             gb_quotas_take_record(worker->quotas, tenant_id, GB_RECORD_AUDITED_REFUSAL)))
            gb_audit_refusal(worker, caller, tool, audited, err->status);
        return false;
    }
    if (!wake(made, err)) {
        gb_run_call_end(GB_TAKE(made), err->status);
        return false;
    }
    *call = GB_TAKE(made);
    return true;
}

void gb_run_call_end(gb_run_call *call, gb_status outcome)
{
    gb_error ended; /* the lease may have, which changes nothing about this call */
    gb_lease_touch(call->worker->leases, &call->run, &ended);
    gb_audit_end(call, outcome);
    if (call->killed_by)
        gb_metric_add(call->worker->metrics, &gb_metric_kills, gb_kill_reason_name(call->killed_by),
                      1);
    gb_run_call_give_turns(call, call->turns);
    gb_slot_release(&call->reading);
    leave(call);
    free(call);
}
