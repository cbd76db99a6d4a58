#include "worker/cluster/cancellations.h"

#include "worker/calls.h"
#include "worker/cluster/sql.h"
#include "worker/mcp/pending.h"

#define KEEP_MS 10000

bool gb_cancellation_post(gb_worker *worker, const char *subject, gb_error *err)
{
    return gb_db_run(worker->db,
                     "INSERT INTO cancellations VALUES ($1, " GB_SQL_NOW ") ON CONFLICT DO NOTHING",
                     GB_VALUES(GB_SQL_TEXT(subject)), NULL, err);
}

bool gb_cancellation_interrupt(gb_worker *worker, const gb_run *run, gb_error *err)
{
    return gb_db_run(worker->db,
                     "INSERT INTO cancellations SELECT call_id, " GB_SQL_NOW " FROM turns WHERE "
                     "run_id = $1 AND lease_epoch = $2 AND turn = $3 ON CONFLICT DO NOTHING",
                     GB_VALUES(GB_SQL_TEXT(run->id), GB_SQL_NUMBER(run->lease_epoch),
                               GB_SQL_NUMBER(GB_TURN_COMMAND)),
                     NULL, err) &&
           gb_cancellations_apply(worker, err);
}

/* The items are ids and digests, which hold no comma. */
static bool select_among(gb_db *db, const char *select, const gb_strings *items, gb_rows **rows,
                         gb_error *err)
{
    GB_AUTO_BUFFER list = {0};
    for (size_t i = 0; i < items->count; i++)
        gb_buffer_printf(&list, "%s%s", i ? "," : "", items->items[i]);
    GB_AUTO_FREE char *sql = gb_format("%s = ANY (string_to_array($1, ','))", select);
    return !items->count || gb_db_run(db, sql, GB_VALUES(GB_SQL_TEXT(list.data)), rows, err);
}

static void cancel_ended_leases(gb_worker *worker, const gb_rows *runs)
{
    for (size_t i = 0; runs && i < gb_rows_count(runs); i++) {
        gb_run run;
        gb_run_read(runs, i, &run);
        gb_calls_cancel_outdated(worker->calls, &run);
    }
}

bool gb_cancellations_apply(gb_worker *worker, gb_error *err)
{
    GB_AUTO_STRINGS run_ids = {0};
    GB_AUTO_STRINGS subjects = {0};
    gb_calls_list(worker->calls, &run_ids, &subjects);
    gb_mcp_pending_list(worker->mcp_pending, &subjects);
    GB_AUTO(gb_rows) *runs = NULL;
    GB_AUTO(gb_rows) *notes = NULL;
    if (!select_among(worker->db, "SELECT " GB_RUN_COLUMNS " FROM runs WHERE run_id", &run_ids,
                      &runs, err) ||
        !select_among(worker->db, "SELECT subject FROM cancellations WHERE subject", &subjects,
                      &notes, err))
        return false;
    cancel_ended_leases(worker, runs);
    for (size_t i = 0; notes && i < gb_rows_count(notes); i++) {
        gb_calls_cancel_one(worker->calls, gb_rows_text(notes, i, 0));
        gb_mcp_pending_cancel_named(worker->mcp_pending, gb_rows_text(notes, i, 0));
    }
    return true;
}

bool gb_cancellations_expire(gb_worker *worker, gb_error *err)
{
    return gb_db_run(worker->db, "DELETE FROM cancellations WHERE asked_at < " GB_SQL_NOW " - $1",
                     GB_VALUES(GB_SQL_NUMBER(KEEP_MS)), NULL, err);
}
