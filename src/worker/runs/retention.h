/* Forgetting runs, and what is kept for them. */
#ifndef GB_WORKER_RUNS_RETENTION_H
#define GB_WORKER_RUNS_RETENTION_H

#include "db/db.h"

#include <stdatomic.h>

/* Expires the runs that were suspended before `cutoff_ms`. */
bool gb_runs_expire_suspended(gb_db *db, int64_t cutoff_ms, const atomic_bool *stopping,
                              gb_error *err);

/* Deletes the runs that ended before `cutoff_ms`, unless `stopping` is set meanwhile. */
bool gb_runs_delete_ended(gb_db *db, int64_t cutoff_ms, const atomic_bool *stopping, gb_error *err);

/* Deletes a batch of the runs of tenant $1 that ended before the time $2, and whose ids are below
 * $3. It returns a row for each. */
extern const char gb_runs_delete_oldest_sql[];

/* Deletes the bridge's records of runs that have ended. */
bool gb_runs_delete_replays(gb_db *db, gb_error *err);

#endif
