/* Storing the sandbox of a run with `keep`, and saying afterwards what came back. Each snapshot
 * replaces the run's last one in one transaction, so a failure or a crash leaves that one whole. */
#ifndef GB_WORKER_RUNS_KEEPING_H
#define GB_WORKER_RUNS_KEEPING_H

#include "worker/calls/list.h"
#include "worker/runs/snapshot_streams.h"

/* How long before its hard cap a sandbox is put away, if it has no call in flight. */
int64_t gb_keep_margin_ms(const gb_handle *sandbox);

/* Stores the sandbox, which goes on. It fails at once if another snapshot is being written. */
bool gb_keep_save(gb_snapshots *snapshots, const gb_run *run, gb_error *err);

/* Stores the sandbox and takes it out of the run's row, for the caller to destroy. If the run is
 * active, this fails while it has a call in flight, and new calls wait for it. */
bool gb_keep_save_last(gb_snapshots *snapshots, gb_calls *calls, const gb_run *run, gb_error *err);

/* For a sweep: false soon after a try that failed, and once the worker is stopping. */
bool gb_keep_may_try(const gb_snapshots *snapshots, const gb_run *run);

/* Stores the sandbox as a script finds it, and holds on to that until gb_keep_end_script or the
 * next script. `id` is left alone unless it was stored. */
bool gb_keep_begin_script(gb_snapshots *snapshots, const gb_run *run, char id[GB_ID_SIZE],
                          gb_error *err);

/* With `undo`, the run gives up its sandbox and goes back to what was stored then. False if it
 * could not. */
bool gb_keep_end_script(gb_snapshots *snapshots, const gb_run *run, const char *id, bool undo);

/* For a run whose sandbox has gone: GB_WORKSPACE_LOST if calls were made after it was last stored.
 */
bool gb_keep_check_saved(gb_db *db, const char *run_id, gb_error *err);

/* What the model is told of a new sandbox, for free(); NULL if there is nothing to tell. `restored`
 * is NULL unless it started from the run's snapshot, and `call_id` is the call that made it. */
char *gb_keep_describe_restore(gb_db *db, const gb_run *run, const gb_restore_info *restored,
                               const char *call_id);

/* Whether such a note tells of more than a pause that lost nothing. */
bool gb_keep_tells_of_loss(const char *note);

/* The runs with `keep` whose sandboxes this worker looks after. The first gives the suspended ones
 * that were suspended before `before_ms`, or that lapsed before `lapsed_before_ms`. The second
 * includes those whose hard cap seems past, until their executor has said that they are gone. */
bool gb_keep_find_suspended(gb_snapshots *snapshots, int64_t before_ms, int64_t lapsed_before_ms,
                            gb_run_list *runs, gb_error *err);
bool gb_keep_find_active(gb_snapshots *snapshots, gb_run_list *runs, gb_error *err);
bool gb_keep_find_drained(gb_snapshots *snapshots, gb_run_list *runs, gb_error *err);

/* The active runs with `keep` that have no call in flight on this worker. */
bool gb_keep_count_idle(gb_db *db, gb_calls *calls, int64_t *count, gb_error *err);

/* Calls `act` for each run, a few at a time, and returns when all are done. */
void gb_keep_for_each(const gb_run_list *runs, void (*act)(void *context, const gb_run *run),
                      void *context);

/* For a worker that stops: stores every sandbox that it looks after, for a bounded time. */
void gb_keep_save_all(gb_snapshots *snapshots, gb_calls *calls);

#endif
