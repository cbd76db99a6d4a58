/* Giving a session its result. The changes and events in it count as reported only once the client
 * has confirmed it, and otherwise come again in the next. */
#ifndef GB_KEEPER_RESULTS_H
#define GB_KEEPER_RESULTS_H

#include "keeper/keeper.h"

/* The step that ends a session with its process's state, and the workspace's changes. */
gb_step gb_step_report;

/* Keeps for the next result whatever this session has not delivered. */
void gb_results_take_back(gb_keeper *keeper, gb_session *session);

#endif
