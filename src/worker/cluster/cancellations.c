#include "worker/cluster/cancellations.h"

#include "worker/cluster/sql.h"

#define KEEP_MS 10000

bool gb_cancellation_post(gb_db *db, const char *subject, gb_error *err)
{
    return gb_db_run(db,
                     "INSERT INTO cancellations VALUES ($1, " GB_SQL_NOW ") ON CONFLICT DO NOTHING",
                     GB_VALUES(GB_SQL_TEXT(subject)), NULL, err);
}

bool gb_cancellation_interrupt(gb_db *db, const gb_run *run, gb_error *err)
{
    return gb_db_run(db,
                     "INSERT INTO cancellations SELECT call_id, " GB_SQL_NOW " FROM turns WHERE "
                     "run_id = $1 AND lease_epoch = $2 AND turn = $3 ON CONFLICT DO NOTHING",
                     GB_VALUES(GB_SQL_TEXT(run->id), GB_SQL_NUMBER(run->lease_epoch),
                               GB_SQL_NUMBER(GB_TURN_COMMAND)),
                     NULL, err);
}

/* The items are ids and digests, which hold no comma. */
static char *with_commas(const gb_strings *items)
{
    gb_buffer list = {0};
    for (size_t i = 0; i < items->count; i++)
        gb_buffer_printf(&list, "%s%s", i ? "," : "", items->items[i]);
    return gb_buffer_take(&list);
}

bool gb_cancellations_apply(gb_db *db, gb_calls *calls, gb_pending *pending, gb_error *err)
{
    GB_AUTO_STRINGS run_ids = {0};
    GB_AUTO_STRINGS subjects = {0};
    gb_calls_list(calls, &run_ids, &subjects);
    gb_pending_list(pending, &subjects);
    if (!subjects.count)
        return true;
    GB_AUTO_FREE char *ids = with_commas(&run_ids);
    GB_AUTO_FREE char *names = with_commas(&subjects);
    GB_AUTO_RUNS runs = {0};
    GB_AUTO(gb_rows) *notes = NULL;
    if ((run_ids.count && !gb_runs_find_many(db, ids, &runs, err)) ||
        !gb_db_run(db,
                   "SELECT subject FROM cancellations "
                   "WHERE subject = ANY (string_to_array($1, ','))",
                   GB_VALUES(GB_SQL_TEXT(names)), &notes, err))
        return false;
    for (size_t i = 0; i < runs.count; i++)
        gb_calls_cancel_outdated(calls, &runs.items[i]);
    for (size_t i = 0; i < gb_rows_count(notes); i++) {
        gb_calls_cancel_one(calls, gb_rows_text(notes, i, 0));
        gb_pending_cancel(pending, gb_rows_text(notes, i, 0));
    }
    return true;
}

bool gb_cancellations_expire(gb_db *db, gb_error *err)
{
    return gb_db_run(db, "DELETE FROM cancellations WHERE asked_at < " GB_SQL_NOW " - $1",
                     GB_VALUES(GB_SQL_NUMBER(KEEP_MS)), NULL, err);
}
