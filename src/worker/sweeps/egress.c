#include "base/clock.h"
#include "worker/egress/journal.h"
#include "worker/sweep.h"

/* In batches, so that calls get their turn at the database. */
static bool delete_all(gb_worker *worker, const char *sql, gb_value cutoff, gb_error *err)
{
    for (bool more = true; more && !worker->stopping;) {
        GB_AUTO(gb_rows) *rows = NULL;
        if (!gb_db_run(worker->db, sql, GB_VALUES(cutoff), &rows, err))
            return false;
        more = gb_rows_count(rows) > 0;
    }
    return true;
}

static bool run(gb_worker *worker, gb_error *err)
{
    int64_t kept_ms = (int64_t)worker->config->worker.audit_retention_days * GB_DAY_MS;
    int64_t cutoff_ms = gb_wall_ms() - kept_ms;
    char cutoff_id[GB_ID_SIZE];
    gb_journal_id_at(cutoff_ms, cutoff_id);
    return delete_all(worker,
                      "DELETE FROM egress_decisions WHERE decision_id IN (SELECT decision_id FROM "
                      "egress_decisions WHERE decision_id < $1 LIMIT 1000) RETURNING port",
                      GB_SQL_TEXT(cutoff_id), err) &&
           delete_all(worker,
                      "DELETE FROM approvals WHERE approval_id IN (SELECT approval_id FROM "
                      "approvals WHERE expires_at < $1 LIMIT 1000) RETURNING grants",
                      GB_SQL_NUMBER(cutoff_ms), err);
}

const gb_sweep gb_sweep_egress = {"egress", 600 * 1000, run, GB_EVERYWHERE};
