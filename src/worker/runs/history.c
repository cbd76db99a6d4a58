#include "worker/runs/history.h"

#include "base/error.h"

static bool note(gb_db *db, const char *sql, const gb_run *run, const char *token_id, gb_error *err)
{
    GB_DB_FOR(run->tenant_id);
    return !*token_id ||
           gb_db_run(db, sql, GB_VALUES(GB_SQL_TEXT(run->id), GB_SQL_TEXT(token_id)), NULL, err);
}

bool gb_run_note_canceller(gb_db *db, const gb_run *run, const char *token_id, gb_error *err)
{
    return note(db,
                "UPDATE runs SET cancelled_by = $2 WHERE run_id = $1 AND "
                "CASE WHEN state IN ('active', 'suspended') THEN 1 END = 1",
                run, token_id, err);
}

bool gb_run_note_approver(gb_db *db, const gb_run *run, const char *token_id, gb_error *err)
{
    return note(db, "UPDATE runs SET approved_by = $2 WHERE run_id = $1 AND approved_by IS NULL",
                run, token_id, err);
}

bool gb_run_read_history(gb_db *db, const gb_run *run, gb_run_history *history, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "SELECT state_changed_at, approved_grants, COALESCE(cancelled_by, ''), "
                   "COALESCE(approved_by, '') FROM runs WHERE run_id = $1",
                   GB_VALUES(GB_SQL_TEXT(run->id)), &rows, err))
        return false;
    if (gb_rows_count(rows) == 0)
        return GB_FAIL(err, GB_NOT_FOUND, "the run has just been deleted");
    *history = (gb_run_history){gb_rows_number(rows, 0, 0),
                                .approved = (unsigned)gb_rows_number(rows, 0, 1)};
    GB_SET_STRING(history->cancelled_by, gb_rows_text(rows, 0, 2));
    GB_SET_STRING(history->approved_by, gb_rows_text(rows, 0, 3));
    return true;
}
