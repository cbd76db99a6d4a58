/* Choosing whom to kill when the sandbox has more tasks than pids_max. */
#ifndef GB_GUEST_BLAME_H
#define GB_GUEST_BLAME_H

#include "guest/jobs.h"

/* Sends OVER_PIDS for one job, or for leftovers, which it also starts to kill. The newest job is to
 * blame, unless the others have grown by more than its size since it started. Then, and once
 * `again` says that one kill was not enough, the largest is. */
void gb_blame_for_tasks(gb_jobs *jobs, uint32_t tasks, bool again);

#endif
