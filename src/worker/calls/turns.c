#include "worker/calls/turns.h"

#include "base/clock.h"
#include "base/lock.h"
#include "worker/calls/list.h"
#include "worker/cluster/peers.h"
#include "worker/cluster/turns.h"

/* A caller's hang-up signals no condition variable, so a waiting call looks for one this often. */
#define HANGUP_CHECK_MS 250

static bool is_taken(const gb_calls *calls, const gb_run *run, gb_turn turn)
{
    for (const gb_run_call *other = calls->first; other; other = other->next)
        if (other->turns & turn && gb_run_call_is_on_lease(other, run))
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
    /* The run may have moved meanwhile, and a sandbox left on a silent executor lives on. */
    if (!gb_peers_exist(call->worker->peers) ||
        (gb_shared_turn_take(call, turn, err) && gb_run_call_refresh(call, err)))
        return true;
    gb_run_call_give_turn(call, turn);
    return false;
}

void gb_run_call_give_turn(gb_run_call *call, gb_turn turn)
{
    if (gb_peers_exist(call->worker->peers))
        gb_shared_turns_give(call, turn);
    GB_LOCKED(&call->worker->calls->lock);
    call->turns &= ~(unsigned)turn;
    pthread_cond_broadcast(&call->worker->calls->changed);
}
