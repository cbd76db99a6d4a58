#include "worker/runs/leases.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "worker/calls/list.h"
#include "worker/runs/keeping.h"
#include "worker/runs/placements.h"
#include "worker/runs/sandboxes.h"

#include <string.h>

#define OPEN "state IN ('active', 'suspended')"
#define RETURNING " RETURNING " GB_RUN_COLUMNS

/* For a change that matched no row: says what came between. */
static bool explain_conflict(const gb_leases *leases, const gb_run *run, gb_error *err)
{
    gb_run now;
    return gb_run_find(leases->db, NULL, run->id, &now, err) &&
           gb_run_check_active(&now, run->lease_epoch, err) &&
           GB_FAIL(err, GB_LEASE_LOST, "the run changed during the request: look at it again");
}

bool gb_lease_renew(const gb_leases *leases, gb_run *run, gb_error *err)
{
    GB_DB_FOR(run->tenant_id);
    int64_t expires_at_ms = gb_wall_ms() + run->lease_seconds * 1000;
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(leases->db,
                   "UPDATE runs SET lease_expires_at = $3, worker_id = $4 "
                   "WHERE run_id = $1 AND lease_epoch = $2 AND state = 'active' RETURNING run_id",
                   GB_VALUES(GB_SQL_TEXT(run->id), GB_SQL_NUMBER(run->lease_epoch),
                             GB_SQL_NUMBER(expires_at_ms), GB_SQL_TEXT(leases->self->id)),
                   &rows, err))
        return false;
    if (gb_rows_count(rows) == 0)
        return explain_conflict(leases, run, err);
    run->lease_expires_at_ms = expires_at_ms;
    GB_SET_STRING(run->worker_id, leases->self->id);
    return true;
}

bool gb_lease_touch(const gb_leases *leases, gb_run *run, gb_error *err)
{
    int64_t length_ms = run->lease_seconds * 1000;
    int64_t used_ms = gb_wall_ms() + length_ms - run->lease_expires_at_ms;
    bool recent = used_ms < GB_MIN(1000, length_ms / 100);
    return (recent && strcmp(run->worker_id, leases->self->id) == 0) ||
           gb_lease_renew(leases, run, err);
}

bool gb_leases_renew_busy(const gb_leases *leases, gb_error *err)
{
    GB_AUTO_STRINGS run_ids = {0};
    gb_calls_list(leases->calls, &run_ids, NULL);
    for (size_t i = 0; i < run_ids.count; i++)
        if (!gb_db_run(leases->db,
                       "UPDATE runs SET lease_expires_at = $2 + lease_seconds * 1000 WHERE "
                       "run_id = $1 AND state = 'active' AND lease_expires_at < $2 + "
                       "lease_seconds * 500",
                       GB_VALUES(GB_SQL_TEXT(run_ids.items[i]), GB_SQL_NUMBER(gb_wall_ms())), NULL,
                       err))
            return false;
    return true;
}

/* Runs a statement that ends leases, then cleans up after each. `count` may be NULL. */
static bool end_leases(const gb_leases *leases, const char *sql, const gb_value *values,
                       const char *event, void (*release)(gb_sandboxes *, const gb_run *),
                       size_t *count, gb_error *err)
{
    GB_AUTO_RUNS ended = {0};
    if (!gb_runs_query(leases->db, sql, values, &ended, err))
        return false;
    for (const gb_run *run = ended.items; run < ended.items + ended.count; run++) {
        gb_calls_cancel_lease(leases->calls, run);
        gb_error left_to_the_sweep;
        if (!gb_run_awaits_saving(run))
            release(leases->sandboxes, run);
        if (run->keep && gb_run_state_is_final(run->state))
            gb_snapshots_retire_unused(leases->db, run->id, &left_to_the_sweep);
        GB_LOG(GB_INFO, event, GB_TEXT("tenant", run->tenant_id), GB_TEXT("run", run->id),
               GB_NUMBER("lease_epoch", run->lease_epoch));
    }
    if (count)
        *count = ended.count;
    return true;
}

/* Stores and destroys the sandbox of a run that has been suspended. If that fails and `undo` is
 * set, the run gets its lease back. */
static bool put_away(const gb_leases *leases, const gb_run *run, bool undo, gb_error *err)
{
    gb_run now;
    if (!gb_run_find(leases->db, NULL, run->id, &now, err))
        return false;
    if (!gb_run_awaits_saving(&now) ||
        gb_sandboxes_put_away(leases->sandboxes, leases->calls, &now, err))
        return true;
    gb_error ignored; /* the sweep then tries the sandbox again */
    if (!undo ||
        !gb_db_run(leases->db,
                   "UPDATE runs SET state = 'active', lease_expires_at = $3 + lease_seconds * 1000 "
                   "WHERE run_id = $1 AND lease_epoch = $2 AND state = 'suspended'",
                   GB_VALUES(GB_SQL_TEXT(run->id), GB_SQL_NUMBER(run->lease_epoch),
                             GB_SQL_NUMBER(gb_wall_ms())),
                   NULL, &ignored))
        return GB_WRAP(err, "the run's files are not stored yet");
    return GB_WRAP(err,
                   "the run stays active with its sandbox, since its files could not be stored");
}

static bool end_lease(const gb_leases *leases, const gb_run *run, gb_run_state state, gb_error *err)
{
    GB_DB_URGENTLY_FOR(run->tenant_id);
    GB_AUTO_FREE char *event = gb_format("run.%s", gb_run_state_names[state]);
    size_t count;
    if (!end_leases(leases,
                    "UPDATE runs SET state = $3, state_changed_at = $4, lease_expires_at = NULL, "
                    "env = CASE WHEN $3 = 'suspended' THEN env END "
                    "WHERE run_id = $1 AND lease_epoch = $2 AND state <> $3 AND " OPEN RETURNING,
                    GB_VALUES(GB_SQL_TEXT(run->id), GB_SQL_NUMBER(run->lease_epoch),
                              GB_SQL_TEXT(gb_run_state_names[state]), GB_SQL_NUMBER(gb_wall_ms())),
                    event, gb_sandboxes_release, &count, err))
        return false;
    if (count)
        return true;
    gb_run now;
    if (!gb_run_find(leases->db, NULL, run->id, &now, err))
        return false;
    return now.state == state || (state == GB_RUN_CANCELLED && gb_run_state_is_final(now.state)) ||
           explain_conflict(leases, run, err);
}

bool gb_lease_end(const gb_leases *leases, const gb_run *run, gb_run_state state, gb_error *err)
{
    return end_lease(leases, run, state, err) &&
           (!run->keep || state != GB_RUN_SUSPENDED ||
            (put_away(leases, run, run->state == GB_RUN_ACTIVE, err) &&
             (!run->save_tried_at_ms || gb_keep_check_saved(leases->db, run->id, err))));
}

/* A sandbox that is to be kept must be stored before the next epoch, which would destroy it. Its
 * holder is fenced first, as by a lapse. */
static bool save_for_next(const gb_leases *leases, const gb_run *run, gb_error *err)
{
    size_t fenced = 0;
    return !run->keep ||
           (end_leases(
                leases,
                "UPDATE runs SET state = 'suspended', state_changed_at = $3 WHERE run_id = $1 "
                "AND lease_epoch = $2 AND state = 'active' AND environment_id IS NOT "
                "NULL" RETURNING,
                GB_VALUES(GB_SQL_TEXT(run->id), GB_SQL_NUMBER(run->lease_epoch),
                          GB_SQL_NUMBER(gb_wall_ms())),
                "lease.fenced", gb_sandboxes_release, &fenced, err) &&
            put_away(leases, run, fenced, err));
}

typedef struct resumption {
    const gb_leases *leases;
    const gb_run *run;
    gb_run_list ended; /* the run with its last lease, unless another change came first */
} resumption;

/* One transaction, so that the fenced holder never finds the run suspended in between. */
static bool grant_next(gb_db *tx, void *context, gb_error *err)
{
    resumption *self = context;
    const gb_run *run = self->run;
    int64_t now_ms = gb_wall_ms();
    gb_run_list_release(&self->ended);
    return gb_runs_query(
               tx,
               "UPDATE runs SET state_changed_at = $3 WHERE run_id = $1 AND "
               "(keep = 0 OR environment_id IS NULL) AND "
               "lease_epoch = $2 AND (deadline_at IS NULL OR deadline_at > $3) AND " OPEN RETURNING,
               GB_VALUES(GB_SQL_TEXT(run->id), GB_SQL_NUMBER(run->lease_epoch),
                         GB_SQL_NUMBER(now_ms)),
               &self->ended, err) &&
           (!self->ended.count ||
            gb_db_run(tx,
                      "UPDATE runs SET state = 'active', lease_epoch = lease_epoch + 1, "
                      "lease_expires_at = $2, worker_id = $3, environment_id = NULL, "
                      "sandbox_created_at = NULL, sandbox_expires_at = NULL, loss_unreported = 0 "
                      "WHERE run_id = $1",
                      GB_VALUES(GB_SQL_TEXT(run->id),
                                GB_SQL_NUMBER(now_ms + run->lease_seconds * 1000),
                                GB_SQL_TEXT(self->leases->self->id)),
                      NULL, err));
}

bool gb_lease_resume(const gb_leases *leases, const gb_run *run, gb_error *err)
{
    GB_DB_FOR(run->tenant_id);
    resumption resuming = {leases, run, {0}};
    bool stored = gb_instance_admits(leases->self, err) && save_for_next(leases, run, err) &&
                  gb_db_transact(leases->db, run->id, GB_DB_ORDINARY, grant_next, &resuming, err);
    GB_AUTO_RUNS ended = resuming.ended;
    if (!stored || !ended.count)
        return stored && explain_conflict(leases, run, err);
    if (ended.items->state == GB_RUN_ACTIVE) {
        gb_calls_cancel_lease(leases->calls, ended.items);
        gb_sandboxes_release(leases->sandboxes, ended.items);
    }
    GB_LOG(GB_INFO, "run.resumed", GB_TEXT("tenant", run->tenant_id), GB_TEXT("run", run->id),
           GB_NUMBER("lease_epoch", run->lease_epoch + 1));
    return true;
}

static bool end_in_batches(const gb_leases *leases, const char *sql, const gb_value *values,
                           const char *event, gb_error *err)
{
    for (size_t count = 1; count;)
        if (!end_leases(leases, sql, values, event, gb_sandboxes_queue_release, &count, err))
            return false;
    return true;
}

bool gb_leases_end_overdue(const gb_leases *leases, int64_t now_ms, const gb_uptime *uptime,
                           gb_error *err)
{
    static const char expire[] =
        "UPDATE runs SET state = 'expired', state_changed_at = $1, env = NULL "
        "WHERE " GB_RUNS_BATCH(OPEN " AND deadline_at <= $1") RETURNING;
    static const char lapse[] =
        "UPDATE runs SET state = 'suspended', state_changed_at = $1 WHERE " GB_RUNS_BATCH(
            "state = 'active' AND lease_expires_at <= $1 AND ($2 + lease_seconds * 1000 <= $1 OR "
            "(lease_expires_at <= $3 AND lease_seconds * 1000 <= $4))") RETURNING;
    const gb_value *values =
        GB_VALUES(GB_SQL_NUMBER(now_ms), GB_SQL_NUMBER(uptime->steady_since_ms),
                  GB_SQL_NUMBER(uptime->mark_ms), GB_SQL_NUMBER(uptime->after_mark_ms));
    return end_in_batches(leases, expire, values, "run.expired", err) &&
           end_in_batches(leases, lapse, values, "lease.lapsed", err);
}

bool gb_leases_lapse_worker(const gb_leases *leases, const char *worker_id, gb_error *err)
{
    bool is_own = strcmp(worker_id, leases->self->id) == 0; /* which is starting or stopping */
    return gb_snapshots_abandon(leases->db, worker_id, err) &&
           end_leases(leases,
                      "UPDATE runs SET state = 'suspended', state_changed_at = $1 "
                      "WHERE state = 'active' AND keep = 0 AND worker_id = $2" RETURNING,
                      GB_VALUES(GB_SQL_NUMBER(gb_wall_ms()), GB_SQL_TEXT(worker_id)),
                      "lease.lapsed", is_own ? gb_sandboxes_release : gb_sandboxes_queue_release,
                      NULL, err);
}

bool gb_leases_hand_over(const gb_leases *leases, const char *dead_id, gb_error *err)
{
    return gb_db_run(leases->db,
                     "UPDATE runs SET worker_id = turns.worker_id FROM turns WHERE "
                     "runs.worker_id = $1 AND state = 'active' AND turns.run_id = runs.run_id AND "
                     "turns.lease_epoch = runs.lease_epoch AND turns.worker_id <> $1",
                     GB_VALUES(GB_SQL_TEXT(dead_id)), NULL, err);
}
