#include "worker/calls/list.h"

#include "base/lock.h"

#include <string.h>

gb_calls *gb_calls_new(void)
{
    gb_calls *calls = gb_alloc(sizeof *calls);
    pthread_mutex_init(&calls->lock, NULL);
    pthread_cond_init(&calls->changed, NULL);
    return calls;
}

void gb_calls_free(gb_calls *calls)
{
    free(calls);
}

static gb_run_call *find(const gb_calls *calls, const char *call_id)
{
    gb_run_call *call = calls->first;
    while (call && strcmp(call->id, call_id) != 0)
        call = call->next;
    return call;
}

bool gb_run_call_is_on_lease(const gb_run_call *call, const gb_run *run)
{
    return call->admitted_epoch == run->lease_epoch && strcmp(call->caller.run_id, run->id) == 0;
}

void gb_calls_list(gb_calls *calls, gb_strings *run_ids, gb_strings *call_ids)
{
    GB_LOCKED(&calls->lock);
    for (const gb_run_call *call = calls->first; call; call = call->next) {
        if (call->admitted_epoch && !gb_strings_contain(run_ids, call->caller.run_id))
            gb_strings_add(run_ids, call->caller.run_id);
        if (call_ids)
            gb_strings_add(call_ids, call->id);
    }
}

size_t gb_calls_count(gb_calls *calls)
{
    GB_LOCKED(&calls->lock);
    size_t count = 0;
    for (const gb_run_call *call = calls->first; call; call = call->next)
        count++;
    return count;
}

size_t gb_calls_count_tenant_locked(const gb_calls *calls, const char *tenant_id)
{
    size_t count = 0;
    for (const gb_run_call *call = calls->first; call; call = call->next)
        count += strcmp(call->caller.principal->tenant_id, tenant_id) == 0;
    return count;
}

size_t gb_calls_count_tenant(gb_calls *calls, const char *tenant_id)
{
    GB_LOCKED(&calls->lock);
    return gb_calls_count_tenant_locked(calls, tenant_id);
}

bool gb_calls_contain(gb_calls *calls, const char *call_id)
{
    GB_LOCKED(&calls->lock);
    return find(calls, call_id);
}

/* The first reason stays. */
static void cancel(gb_calls *calls, gb_run_call *call, gb_kill_reason reason)
{
    if (!call->cancelled_as)
        call->cancelled_as = reason;
    gb_cancel_fire(call->caller.cancel);
    pthread_cond_broadcast(&calls->changed);
}

void gb_calls_cancel_one(gb_calls *calls, const char *call_id)
{
    GB_LOCKED(&calls->lock);
    gb_run_call *call = find(calls, call_id);
    if (call)
        cancel(calls, call, GB_KILL_CANCELLED);
}

void gb_calls_interrupt(gb_calls *calls, const gb_run *run)
{
    GB_LOCKED(&calls->lock);
    for (gb_run_call *call = calls->first; call; call = call->next)
        if (call->turns & GB_TURN_COMMAND && gb_run_call_is_on_lease(call, run))
            cancel(calls, call, GB_KILL_CANCELLED);
}

static bool is_on_run(const gb_run_call *call, const char *run_id)
{
    return strcmp(call->caller.run_id, run_id) == 0;
}

static gb_kill_reason reason_of(const gb_run *run)
{
    return run->state == GB_RUN_EXPIRED ? GB_KILL_TIMEOUT : GB_KILL_CANCELLED;
}

void gb_calls_cancel_lease(gb_calls *calls, const gb_run *run)
{
    GB_LOCKED(&calls->lock);
    for (gb_run_call *call = calls->first; call; call = call->next) {
        if (call->admitted_epoch > run->lease_epoch || !is_on_run(call, run->id))
            continue;
        if (call->admitted_epoch) {
            cancel(calls, call, reason_of(run));
        } else if (call->ended_epoch <= run->lease_epoch) { /* it may yet get a later lease */
            call->ended_epoch = run->lease_epoch;
            call->ended_as = reason_of(run);
        }
    }
}

void gb_calls_admit(gb_calls *calls, gb_run_call *call)
{
    GB_LOCKED(&calls->lock);
    call->admitted_epoch = call->run.lease_epoch;
    if (call->admitted_epoch <= call->ended_epoch)
        cancel(calls, call, call->ended_as);
}

void gb_calls_cancel_outdated(gb_calls *calls, const gb_run *run)
{
    uint64_t last_ended = run->lease_epoch - (run->state == GB_RUN_ACTIVE);
    GB_LOCKED(&calls->lock);
    for (gb_run_call *call = calls->first; call; call = call->next)
        if (call->admitted_epoch && call->admitted_epoch <= last_ended && is_on_run(call, run->id))
            cancel(calls, call, reason_of(run));
}

void gb_calls_cancel_all(gb_calls *calls, gb_kill_reason reason)
{
    GB_LOCKED(&calls->lock);
    for (gb_run_call *call = calls->first; call; call = call->next)
        cancel(calls, call, reason);
}
