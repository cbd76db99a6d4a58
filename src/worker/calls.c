#include "worker/calls.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "base/lock.h"
#include "worker/audit.h"
#include "worker/cluster/turns.h"
#include "worker/leases.h"

#include <inttypes.h>
#include <string.h>

/* A caller's hang-up signals no condition variable, so a waiting call looks for one this often. */
#define HANGUP_CHECK_MS 250

struct gb_calls {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    gb_run_call *first; /* newest first */
};

const gb_metric gb_metric_kills = {"glovebox_command_kills_total", GB_COUNTER,
                                   "Commands that were killed.", "reason"};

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

static bool is_on_run(const gb_run_call *call, const char *run_id)
{
    return strcmp(call->caller.run_id, run_id) == 0;
}

static bool is_on_lease(const gb_run_call *call, const gb_run *run)
{
    return call->admitted_epoch == run->lease_epoch && is_on_run(call, run->id);
}

static gb_run_call *find(const gb_calls *calls, const char *call_id)
{
    gb_run_call *call = calls->first;
    while (call && strcmp(call->id, call_id) != 0)
        call = call->next;
    return call;
}

static bool enter(gb_run_call *call, gb_error *err)
{
    gb_calls *calls = call->worker->calls;
    GB_LOCKED(&calls->lock);
    if (call->worker->stopping)
        return gb_worker_admits(call->worker, err);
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
    gb_close(&call->stdin_fd);
    if (call->turns)
        pthread_cond_broadcast(&calls->changed);
}

static bool admit(gb_run_call *call, gb_error *err)
{
    if (!gb_run_call_refresh(call, err) || !gb_lease_touch(call->worker, &call->run, err))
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
    made->exit_code = made->stdin_fd = -1;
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
    gb_lease_touch(call->worker, &call->run, &ended);
    gb_audit_end(call, outcome);
    if (call->killed_by)
        gb_metric_add(call->worker->metrics, &gb_metric_kills, gb_kill_reason_name(call->killed_by),
                      1);
    if (call->turns && call->worker->roster)
        gb_shared_turns_give(call, call->turns);
    leave(call);
    free(call);
}

bool gb_run_call_refresh(gb_run_call *call, gb_error *err)
{
    const gb_caller *caller = &call->caller;
    gb_run run;
    if (!gb_run_find(call->worker->db, caller->principal->tenant_id, caller->run_id, &run, err) ||
        !gb_run_check_active(&run, caller->lease_epoch, err))
        return false;
    call->run = run;
    return true;
}

bool gb_run_call_check(gb_run_call *call, gb_error *err)
{
    if (!gb_cancel_fired(call->caller.cancel))
        return true;
    return gb_run_call_refresh(call, err) &&
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "%s: try again",
                   call->worker->stopping ? "the server is stopping" : "the call was cancelled");
}

bool gb_run_call_explain(gb_run_call *call, gb_error *err)
{
    gb_error cause;
    if ((err->status == GB_EXECUTION_UNAVAILABLE || err->status == GB_WORKSPACE_LOST) &&
        !gb_run_call_refresh(call, &cause) &&
        (cause.status == GB_LEASE_LOST || cause.status == GB_RUN_NOT_ACTIVE))
        *err = cause;
    return false;
}

static bool is_taken(const gb_calls *calls, const gb_run *run, gb_turn turn)
{
    for (const gb_run_call *other = calls->first; other; other = other->next)
        if (other->turns & turn && is_on_lease(other, run))
            return true;
    return false;
}

static bool wait_for_turn(gb_run_call *call, gb_turn turn)
{
    gb_calls *calls = call->worker->calls;
    GB_LOCKED(&calls->lock);
    while (is_taken(calls, &call->run, turn)) {
        gb_wait_until(&calls->changed, &calls->lock, gb_now_ms() + HANGUP_CHECK_MS);
        if (gb_cancel_fired(call->caller.cancel))
            return false;
    }
    call->turns |= turn;
    return true;
}

bool gb_run_call_take_turn(gb_run_call *call, gb_turn turn, gb_error *err)
{
    if (call->turns & turn)
        return true;
    if (!wait_for_turn(call, turn))
        return gb_run_call_check(call, err);
    /* The run may have moved meanwhile, and a sandbox that it left on a silent executor lives on.
     */
    if (!call->worker->roster ||
        (gb_shared_turn_take(call, turn, err) && gb_run_call_refresh(call, err)))
        return true;
    gb_run_call_give_turn(call, turn);
    return false;
}

void gb_run_call_give_turn(gb_run_call *call, gb_turn turn)
{
    if (call->worker->roster)
        gb_shared_turns_give(call, turn);
    GB_LOCKED(&call->worker->calls->lock);
    call->turns &= ~(unsigned)turn;
    pthread_cond_broadcast(&call->worker->calls->changed);
}

void gb_run_call_offer_stdin(gb_run_call *call, int fd)
{
    GB_LOCKED(&call->worker->calls->lock);
    call->stdin_fd = fd;
}

bool gb_run_call_awaits_stdin(const gb_run_call *call)
{
    GB_LOCKED(&call->worker->calls->lock);
    return call->stdin_fd >= 0;
}

int gb_run_call_take_stdin(gb_run_call *call)
{
    GB_LOCKED(&call->worker->calls->lock);
    return gb_take_fd(&call->stdin_fd);
}

int gb_calls_take_stdin(gb_calls *calls, const gb_run *run, char call_id[GB_ID_SIZE])
{
    GB_LOCKED(&calls->lock);
    for (gb_run_call *call = calls->first; call; call = call->next)
        if (call->stdin_fd >= 0 && !call->cancelled_as && is_on_lease(call, run)) {
            gb_set_string(call_id, GB_ID_SIZE, call->id);
            return gb_take_fd(&call->stdin_fd);
        }
    return -1;
}

static void cancel(gb_calls *calls, gb_run_call *call, gb_kill_reason reason)
{
    if (!call->cancelled_as)
        call->cancelled_as = reason;
    gb_cancel_fire(call->caller.cancel);
    pthread_cond_broadcast(&calls->changed);
}

void gb_calls_abandon_stdin(gb_calls *calls, const char *call_id, int fd)
{
    GB_LOCKED(&calls->lock);
    gb_run_call *call = find(calls, call_id);
    if (call) {
        call->stdin_fd = gb_take_fd(&fd);
        cancel(calls, call, GB_KILL_CANCELLED);
    }
    gb_close(&fd);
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
        if (call->turns & GB_TURN_COMMAND && is_on_lease(call, run))
            cancel(calls, call, GB_KILL_CANCELLED);
}

static gb_kill_reason reason_of(const gb_run *run)
{
    return run->state == GB_RUN_EXPIRED ? GB_KILL_TIMEOUT : GB_KILL_CANCELLED;
}

void gb_calls_cancel_lease(gb_calls *calls, const gb_run *run)
{
    GB_LOCKED(&calls->lock);
    for (gb_run_call *call = calls->first; call; call = call->next)
        if (call->admitted_epoch <= run->lease_epoch && is_on_run(call, run->id))
            cancel(calls, call, reason_of(run));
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

bool gb_calls_contain(gb_calls *calls, const char *call_id)
{
    GB_LOCKED(&calls->lock);
    return find(calls, call_id);
}

bool gb_calls_renew_leases(gb_worker *worker, gb_error *err)
{
    GB_AUTO_STRINGS run_ids = {0};
    gb_calls_list(worker->calls, &run_ids, NULL);
    for (size_t i = 0; i < run_ids.count; i++)
        if (!gb_db_run(worker->db,
                       "UPDATE runs SET lease_expires_at = $2 + lease_seconds * 1000 WHERE "
                       "run_id = $1 AND state = 'active' AND lease_expires_at < $2 + "
                       "lease_seconds * 500",
                       GB_VALUES(GB_SQL_TEXT(run_ids.items[i]), GB_SQL_NUMBER(gb_wall_ms())), NULL,
                       err))
            return false;
    return true;
}
