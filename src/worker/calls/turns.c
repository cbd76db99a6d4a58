#include "worker/calls/turns.h"

#include "base/clock.h"
#include "base/lock.h"
#include "worker/calls/list.h"
#include "worker/cluster/peers.h"
#include "worker/cluster/turns.h"

/* A caller's hang-up signals no condition variable, so a waiting call looks for one this often. */
#define HANGUP_CHECK_MS 250

/* Whether other workers must know of any of these turns. */
static bool are_shared(const gb_run_call *call, unsigned turns)
{
    return turns & ~(unsigned)GB_TURN_ENTRY && gb_peers_exist(call->worker->peers);
}

/* The list has the newest first, so the calls after this one arrived before it. */
static bool must_wait(const gb_run_call *call, gb_turn turn)
{
    bool is_older = false;
    for (const gb_run_call *other = call->worker->calls->first; other; other = other->next) {
        if ((other->turns | (is_older ? other->awaited_turn : 0)) & turn &&
            gb_run_call_is_on_lease(other, &call->run))
            return true;
        is_older |= other == call;
    }
    return false;
}

bool gb_run_call_sees_turn(const gb_run_call *call, gb_turn turn)
{
    GB_LOCKED(&call->worker->calls->lock);
    return must_wait(call, turn);
}

static bool wait_for_turn(gb_run_call *call, gb_turn turn)
{
    gb_calls *calls = call->worker->calls;
    GB_LOCKED(&calls->lock);
    bool cancelled = false;
    for (call->awaited_turn = turn; !cancelled && must_wait(call, turn);) {
        gb_wait_until(&calls->changed, &calls->lock, gb_now_ms() + HANGUP_CHECK_MS);
        cancelled = gb_cancel_fired(call->caller.cancel);
    }
    call->awaited_turn = 0;
    call->turns |= cancelled ? 0 : turn;
    return !cancelled;
}

bool gb_run_call_take_turn(gb_run_call *call, gb_turn turn, gb_error *err)
{
    if (call->turns & turn)
        return true;
    if (!wait_for_turn(call, turn))
        return gb_run_call_check(call, err);
    /* The run may have moved meanwhile, and a sandbox left on a silent executor lives on. */
    if (!are_shared(call, turn) ||
        (gb_shared_turn_take(call, turn, err) && gb_run_call_refresh(call, err)))
        return true;
    gb_run_call_give_turns(call, turn);
    return false;
}

bool gb_run_call_mark_running(gb_run_call *call, gb_error *err)
{
    if (are_shared(call, GB_TURN_COMMAND) && !gb_shared_turn_seize(call, GB_TURN_COMMAND, err))
        return false;
    GB_LOCKED(&call->worker->calls->lock);
    call->turns |= GB_TURN_COMMAND;
    return true;
}

void gb_run_call_give_turns(gb_run_call *call, unsigned turns)
{
    turns &= call->turns;
    if (!turns)
        return;
    if (are_shared(call, turns))
        gb_shared_turns_give(call, turns);
    GB_LOCKED(&call->worker->calls->lock);
    call->turns &= ~turns;
    pthread_cond_broadcast(&call->worker->calls->changed);
}
