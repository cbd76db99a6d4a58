/* Ending a call that another worker serves. One worker leaves a note in the database, and the other
 * looks for notes, and for leases that have ended, while it has calls in flight. */
#ifndef GB_WORKER_CLUSTER_CANCELLATIONS_H
#define GB_WORKER_CLUSTER_CANCELLATIONS_H

#include "worker/calls/list.h"
#include "worker/calls/pending.h"
#include "worker/runs/run.h"

/* `subject` is a call's id, or the name of a request of calls/pending.h. */
bool gb_cancellation_post(gb_db *db, const char *subject, gb_error *err);

/* Leaves a note for the command that the run is running. */
bool gb_cancellation_interrupt(gb_db *db, const gb_run *run, gb_error *err);

/* Cancels those of this worker's calls that a note names, or whose lease has ended. */
bool gb_cancellations_apply(gb_db *db, gb_calls *calls, gb_pending *pending, gb_error *err);

/* Deletes the notes that every living worker has had time to see. */
bool gb_cancellations_expire(gb_db *db, gb_error *err);

#endif
