#include "worker/runs/placements.h"

#include "base/clock.h"
#include "base/error.h"

#include <inttypes.h>
#include <string.h>

#define THIS_LEASE "run_id = $1 AND lease_epoch = $2"
#define LEASE_OF(run) GB_SQL_TEXT((run)->id), GB_SQL_NUMBER((run)->lease_epoch)

#define PLACED                                                                                     \
    " FROM runs WHERE state IN ('active', 'suspended') AND environment_id IS NOT NULL AND "        \
    "(state = 'active' OR keep > 0) AND "

/* The row has no column for the state, which this file alone writes into the two times. */
gb_sandbox_state gb_run_sandbox_state(const gb_run *run)
{
    const gb_handle *sandbox = &run->sandbox;
    if (sandbox->expires_at_ms && sandbox->expires_at_ms == sandbox->created_at_ms)
        return GB_SANDBOX_RESERVED;
    if (!*sandbox->environment_id)
        return GB_SANDBOX_NONE;
    if (sandbox->expires_at_ms <= sandbox->created_at_ms)
        return GB_SANDBOX_ABANDONED;
    return sandbox->expires_at_ms > gb_wall_ms() ? GB_SANDBOX_LIVE : GB_SANDBOX_ENDED;
}

bool gb_run_awaits_saving(const gb_run *run)
{
    return run->keep && run->state == GB_RUN_SUSPENDED && *run->sandbox.environment_id;
}

static bool set_both_times(gb_db *db, const gb_run *run, int64_t wall_ms, gb_error *err)
{
    return gb_db_run(db,
                     "UPDATE runs SET sandbox_created_at = $3, sandbox_expires_at = $3 "
                     "WHERE " THIS_LEASE,
                     GB_VALUES(LEASE_OF(run), GB_SQL_NUMBER(wall_ms)), NULL, err);
}

typedef struct reservation {
    const gb_run *run;
    uint64_t cap;
    int64_t duration_ms;
} reservation;

static bool count_places(gb_db *db, const char *tenant_id, const char *except_run_id,
                         uint64_t *count, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "SELECT COUNT(*) FROM runs WHERE tenant_id = $1 AND state = 'active' AND "
                   "sandbox_expires_at > $3 AND run_id <> $2",
                   GB_VALUES(GB_SQL_TEXT(tenant_id), GB_SQL_TEXT(except_run_id),
                             GB_SQL_NUMBER(gb_wall_ms())),
                   &rows, err))
        return false;
    *count = (uint64_t)gb_rows_number(rows, 0, 0);
    return true;
}

bool gb_placements_count(gb_db *db, const char *tenant_id, uint64_t *count, gb_error *err)
{
    return count_places(db, tenant_id, "", count, err);
}

static bool reserve(gb_db *tx, void *context, gb_error *err)
{
    const reservation *wanted = context;
    const gb_run *run = wanted->run;
    uint64_t count;
    if (!count_places(tx, run->tenant_id, run->id, &count, err))
        return false;
    if (count >= wanted->cap)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "the tenant has %" PRIu64 " sandboxes, which is tenants.max_sandboxes: "
                       "finish or suspend a run, then try again",
                       wanted->cap);
    return set_both_times(tx, run, gb_wall_ms() + wanted->duration_ms, err);
}

bool gb_placement_reserve(gb_db *db, const gb_run *run, uint64_t cap, int64_t duration_ms,
                          gb_error *err)
{
    GB_DB_FOR(run->tenant_id);
    return gb_db_transact(db, run->tenant_id, GB_DB_ORDINARY, reserve,
                          &(reservation){run, cap, duration_ms}, err);
}

bool gb_placement_restore(gb_db *db, const gb_run *before, bool keep, gb_error *err)
{
    const gb_handle *old = &before->sandbox;
    bool kept = keep && *old->environment_id;
    return gb_db_run(db,
                     "UPDATE runs SET sandbox_created_at = $3, sandbox_expires_at = $4 "
                     "WHERE COALESCE(environment_id, '') = $5 AND " THIS_LEASE,
                     GB_VALUES(LEASE_OF(before), GB_SQL_NUMBER(kept ? old->created_at_ms : 0),
                               GB_SQL_NUMBER(kept ? old->expires_at_ms : 0),
                               GB_SQL_TEXT(old->environment_id)),
                     NULL, err);
}

bool gb_placement_record(gb_db *db, const gb_run *run, const char *executor,
                         const gb_handle *handle, const char *lists, gb_restoration restored,
                         gb_error *err)
{
    const char *replaced = run->sandbox.environment_id;
    bool lost = *replaced || run->lease_epoch > 1 || run->save_tried_at_ms;
    return gb_db_run(
        db,
        "UPDATE runs SET environment_id = $3, sandbox_created_at = $4, "
        "sandbox_expires_at = $5, loss_unreported = $6, sandbox_egress = $7, "
        "restore_note = $10, saved_mark = $11, saved_all = 0, save_tried_at = $12, "
        "save_problem = NULL, script_snapshot_id = NULL, "
        "executor = $8 WHERE state = 'active' AND COALESCE(environment_id, '') = $9 "
        "AND $8 NOT IN (SELECT address FROM drained_executors) AND " THIS_LEASE,
        GB_VALUES(LEASE_OF(run), GB_SQL_TEXT(handle->environment_id),
                  GB_SQL_NUMBER(handle->created_at_ms), GB_SQL_NUMBER(handle->expires_at_ms),
                  GB_SQL_NUMBER(lost && !restored.continues), GB_SQL_TEXT(lists),
                  GB_SQL_TEXT(executor), GB_SQL_TEXT(replaced), GB_SQL_TEXT(restored.note),
                  GB_SQL_TEXT(restored.mark), GB_SQL_NUMBER(gb_wall_ms())),
        NULL, err);
}

bool gb_placement_start_from(gb_db *db, const gb_run *run, const char *snapshot_id, gb_error *err)
{
    return gb_db_run(
        db,
        "UPDATE runs SET snapshot_id = $2, sandbox_created_at = NULL, sandbox_expires_at = NULL "
        "WHERE run_id = $1",
        GB_VALUES(GB_SQL_TEXT(run->id), GB_SQL_TEXT(snapshot_id)), NULL, err);
}

bool gb_placement_abandon(gb_db *db, const gb_run *run, gb_error *err)
{
    return set_both_times(db, run, 0, err);
}

bool gb_placement_clear(gb_db *db, const gb_run *run, gb_error *err)
{
    return gb_db_run(db,
                     "UPDATE runs SET environment_id = NULL, sandbox_expires_at = NULL "
                     "WHERE " THIS_LEASE,
                     GB_VALUES(LEASE_OF(run)), NULL, err);
}

bool gb_placement_claim_loss(gb_db *db, const gb_run *run)
{
    GB_AUTO(gb_rows) *rows = NULL;
    gb_error err; /* at worst, the next command reports it again */
    return !gb_db_run(
               db,
               "UPDATE runs SET loss_unreported = 0 WHERE run_id = $1 AND environment_id = $2 "
               "AND loss_unreported = 1 RETURNING run_id",
               GB_VALUES(GB_SQL_TEXT(run->id), GB_SQL_TEXT(run->sandbox.environment_id)), &rows,
               &err) ||
           gb_rows_count(rows) > 0;
}

char *gb_placement_claim_note(gb_db *db, const gb_run *run)
{
    GB_AUTO(gb_rows) *note = NULL;
    GB_AUTO(gb_rows) *claimed = NULL;
    gb_error err; /* the next call then reports it */
    if (!gb_db_run(db,
                   "SELECT restore_note FROM runs WHERE restore_note IS NOT NULL AND " THIS_LEASE,
                   GB_VALUES(LEASE_OF(run)), &note, &err) ||
        gb_rows_count(note) == 0 ||
        !gb_db_run(db,
                   "UPDATE runs SET restore_note = NULL WHERE restore_note = $3 AND " THIS_LEASE
                   " RETURNING 1",
                   GB_VALUES(LEASE_OF(run), GB_SQL_TEXT(gb_rows_text(note, 0, 0))), &claimed, &err))
        return NULL;
    return gb_rows_count(claimed) ? gb_copy_string(gb_rows_text(note, 0, 0)) : NULL;
}

bool gb_placements_on_executor(gb_db *db, const char *address, gb_run_list *runs, gb_error *err)
{
    return gb_runs_query(db, "SELECT " GB_RUN_COLUMNS PLACED "executor = $1",
                         GB_VALUES(GB_SQL_TEXT(address)), runs, err);
}

bool gb_placements_of_worker(gb_db *db, const char *worker_id, gb_run_list *runs, gb_error *err)
{
    return gb_runs_query(db, "SELECT " GB_RUN_COLUMNS PLACED "worker_id = $1",
                         GB_VALUES(GB_SQL_TEXT(worker_id)), runs, err);
}

bool gb_placements_by_executor(gb_db *db, json_t **run_ids, gb_error *err)
{
    GB_AUTO(gb_rows) *runs = NULL;
    if (!gb_db_run(db, "SELECT executor, run_id" PLACED "sandbox_expires_at > $1 ORDER BY run_id",
                   GB_VALUES(GB_SQL_NUMBER(gb_wall_ms())), &runs, err))
        return false;
    json_t *by_address = json_object();
    for (size_t i = 0; i < gb_rows_count(runs); i++) {
        const char *address = gb_rows_text(runs, i, 0);
        if (!json_object_get(by_address, address))
            json_object_set_new(by_address, address, json_array());
        json_array_append_new(json_object_get(by_address, address),
                              json_string(gb_rows_text(runs, i, 1)));
    }
    *run_ids = by_address;
    return true;
}

bool gb_placements_executors(gb_db *db, gb_strings *addresses, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db, "SELECT DISTINCT executor" PLACED "executor <> ''", NULL, &rows, err))
        return false;
    for (size_t i = 0; i < gb_rows_count(rows); i++)
        gb_strings_add(addresses, gb_rows_text(rows, i, 0));
    return true;
}

static bool is_listed(const json_t *status, const char *environment_id)
{
    const json_t *sandboxes = json_object_get(status, "sandboxes");
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        const char *id =
            gb_json_string(json_object_get(json_array_get(sandboxes, i), "environment_id"));
        if (id && strcmp(id, environment_id) == 0)
            return true;
    }
    return false;
}

bool gb_placements_note_losses(gb_db *db, const gb_run_list *placed, const json_t *status,
                               gb_error *err)
{
    for (size_t i = 0; i < placed->count; i++) {
        const gb_run *run = &placed->items[i];
        if (gb_run_sandbox_state(run) == GB_SANDBOX_LIVE &&
            !is_listed(status, run->sandbox.environment_id) &&
            !gb_db_run(db,
                       "UPDATE runs SET sandbox_expires_at = $3 "
                       "WHERE run_id = $1 AND sandbox_expires_at = $2",
                       GB_VALUES(GB_SQL_TEXT(run->id), GB_SQL_NUMBER(run->sandbox.expires_at_ms),
                                 GB_SQL_NUMBER(gb_wall_ms())),
                       NULL, err))
            return false;
    }
    return true;
}
