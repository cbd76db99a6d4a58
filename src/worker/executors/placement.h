/* Chooses an executor for new work. The worker only has a guess at each one's load, and the
 * executor decides, so it asks them in turn from the emptiest until one agrees. */
#ifndef GB_WORKER_EXECUTORS_PLACEMENT_H
#define GB_WORKER_EXECUTORS_PLACEMENT_H

#include "worker/executors/remotes.h"

typedef bool gb_placement_attempt(gb_executor *executor, void *context, gb_error *err);

/* Goes on past any failure but GB_LEASE_LOST, for up to sandbox.start_budget_seconds. If none
 * agrees, a failure that may pass is preferred. */
bool gb_place(gb_remotes *remotes, const gb_sandbox_config *config, gb_placement_attempt *attempt,
              void *context, gb_error *err);

#endif
