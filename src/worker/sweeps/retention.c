#include "base/clock.h"
#include "worker/sweep.h"

#define ENDED_BEFORE                                                                               \
    "state IN ('finished', 'cancelled', 'expired') AND state_changed_at < $1 "                     \
    "ORDER BY run_id LIMIT 1000"

/* In batches, so that calls get their turn at the database. */
static const char *const deletions[] = {
    "DELETE FROM audit WHERE call_id IN "
    "(SELECT call_id FROM audit WHERE started_at < $1 LIMIT 1000) RETURNING call_id",
    "DELETE FROM run_labels WHERE run_id IN (SELECT run_id FROM runs JOIN run_labels "
    "USING (run_id) WHERE " ENDED_BEFORE ") RETURNING run_id",
    "DELETE FROM runs WHERE run_id IN (SELECT run_id FROM runs WHERE " ENDED_BEFORE
    ") RETURNING run_id",
};

static bool run(gb_worker *worker, gb_error *err)
{
    const gb_worker_config *config = &worker->config->worker;
    int64_t now_ms = gb_wall_ms();
    if (!gb_db_run(worker->db,
                   "UPDATE runs SET state = 'expired', state_changed_at = $1 "
                   "WHERE state = 'suspended' AND state_changed_at < $2",
                   GB_VALUES(GB_SQL_NUMBER(now_ms),
                             GB_SQL_NUMBER(now_ms - (int64_t)config->suspended_days * GB_DAY_MS)),
                   NULL, err))
        return false;
    int64_t cutoff_ms = now_ms - (int64_t)config->audit_retention_days * GB_DAY_MS;
    for (size_t i = 0; i < GB_COUNT(deletions) && !worker->stopping;) {
        GB_AUTO(gb_rows) *rows = NULL;
        if (!gb_db_run(worker->db, deletions[i], GB_VALUES(GB_SQL_NUMBER(cutoff_ms)), &rows, err))
            return false;
        i += gb_rows_count(rows) == 0;
    }
    return true;
}

const gb_sweep gb_sweep_retention = {"retention", 600 * 1000, run, GB_EVERYWHERE};
