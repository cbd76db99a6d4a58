#include "worker/calls/admission.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/lock.h"
#include "worker/calls/audit.h"
#include "worker/calls/list.h"
#include "worker/calls/turns.h"
#include "worker/runs/leases.h"

#include <inttypes.h>
#include <string.h>

const gb_metric gb_metric_kills = {"glovebox_command_kills_total", GB_COUNTER,
                                   "Commands that were killed.", "reason"};

static bool enter(gb_run_call *call, gb_error *err)
{
    gb_calls *calls = call->worker->calls;
    GB_LOCKED(&calls->lock);
    if (call->worker->self.stopping)
        return gb_instance_admits(&call->worker->self, err);
    uint64_t count = 0;
    for (const gb_run_call *other = calls->first; other; other = other->next)
        count += strcmp(other->caller.principal->tenant_id, call->caller.principal->tenant_id) == 0;
    if (count >= call->worker->config->worker.tenant_calls)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "the tenant has %" PRIu64 " calls in flight, which is tenants.max_calls: "
                       "wait for one to end",
                       count);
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
    if (!gb_run_call_refresh(call, err) || !gb_lease_touch(call->worker->leases, &call->run, err))
        return false;
    call->caller.lease_epoch = call->run.lease_epoch;
    GB_LOCKED(&call->worker->calls->lock);
    call->admitted_epoch = call->run.lease_epoch;
    return true;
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
    /* Listed before the run is read: a lease that ends meanwhile is seen, or cancels the call. */
    bool entered = enter(made, err);
    bool admitted = entered && admit(made, err);
    if (!admitted || !gb_audit_begin(made, audited, err)) {
        if (entered)
            leave(made);
        if (!admitted)
            gb_audit_refusal(worker, caller, tool, audited, err->status);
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
    leave(call);
    free(call);
}
