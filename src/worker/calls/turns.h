/* What the calls of one lease do one at a time. */
#ifndef GB_WORKER_CALLS_TURNS_H
#define GB_WORKER_CALLS_TURNS_H

#include "worker/calls/call.h"

/* Waits for a turn, unless the call has it. It is held until it is given back or the call ends. */
bool gb_run_call_take_turn(gb_run_call *call, gb_turn turn, gb_error *err);
void gb_run_call_give_turn(gb_run_call *call, gb_turn turn);

#endif
