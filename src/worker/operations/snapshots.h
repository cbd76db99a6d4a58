/* What a caller can do with snapshots, through any front. Each function checks the caller's scope
 * and tenant itself. */
#ifndef GB_WORKER_OPERATIONS_SNAPSHOTS_H
#define GB_WORKER_OPERATIONS_SNAPSHOTS_H

#include "worker/calls/call.h"

#define GB_SNAPSHOT_CALL "snapshots.create"
#define GB_FORK_CALL "runs.fork"

extern const gb_field gb_snapshot_settings_fields[], gb_fork_settings_fields[];

/* Takes a snapshot of the caller's run, which goes on. It is durable on return. `settings` has the
 * first shape above, and `description` gets that of gb_snapshot_fields. */
bool gb_snapshot_create(gb_worker *worker, const gb_caller *caller, const json_t *settings,
                        json_t **description, gb_error *err);

/* An operator may delete any tenant's, by its id. */
bool gb_snapshot_remove(gb_worker *worker, const gb_principal *principal, const char *id_or_name,
                        json_t **description, gb_error *err);

/* Makes all the copies that are asked for, or none. `reply` gets {"runs": [...]}. */
bool gb_run_fork(gb_worker *worker, const gb_caller *caller, const json_t *settings, json_t **reply,
                 gb_error *err);

/* For this directory: runs `attempt` on the run's sandbox. One that is gone is replaced only if the
 * run has kept it, so that an empty workspace never passes for the run's own. */
bool gb_run_call_with_sandbox(gb_run_call *call,
                              bool (*attempt)(gb_run_call *call, void *context, gb_error *err),
                              void *context, gb_error *err);

#endif
