/* What the calls of one lease do one at a time. A turn is held until it is given back or the call
 * ends. Commands are not queued here, but by their sandbox's keeper. */
#ifndef GB_WORKER_CALLS_TURNS_H
#define GB_WORKER_CALLS_TURNS_H

#include "worker/calls/call.h"

/* Waits for a turn, unless the call has it. One worker's calls get it in order of arrival. */
bool gb_run_call_take_turn(gb_run_call *call, gb_turn turn, gb_error *err);

/* Whether any call of this worker on the same lease holds the turn, or waits for it. */
bool gb_run_call_sees_turn(const gb_run_call *call, gb_turn turn);

/* Takes GB_TURN_COMMAND without waiting. */
bool gb_run_call_mark_running(gb_run_call *call, gb_error *err);

/* `turns` is a set, of which the call need hold none. */
void gb_run_call_give_turns(gb_run_call *call, unsigned turns);

#endif
