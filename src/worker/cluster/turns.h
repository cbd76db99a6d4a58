/* A lease's turns across workers. Each is a row that names the call which holds it. A call takes
 * its worker's own turn first, so at most one on each worker is asking the database. */
#ifndef GB_WORKER_CLUSTER_TURNS_H
#define GB_WORKER_CLUSTER_TURNS_H

#include "worker/calls/call.h"

/* Waits for as long as the call lasts. */
bool gb_shared_turn_take(gb_run_call *call, gb_turn turn, gb_error *err);

/* Takes it at once, from whichever call has it. */
bool gb_shared_turn_seize(const gb_run_call *call, gb_turn turn, gb_error *err);

/* `turns` is a set. What this fails to give back, the next function does. */
void gb_shared_turns_give(const gb_run_call *call, unsigned turns);

/* Gives back the turns of this worker's calls that have ended. */
bool gb_shared_turns_tidy(gb_worker *worker, gb_error *err);

#endif
