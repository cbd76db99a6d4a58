#include "worker/runs/retention.h"

#include "base/clock.h"
#include "worker/common/batches.h"
#include "worker/runs/run.h"

#include <inttypes.h>

#define ENDED "state IN ('finished', 'cancelled', 'expired')"
#define DELETE_WHERE(condition)                                                                    \
    "DELETE FROM runs WHERE run_id IN (SELECT run_id FROM runs WHERE " condition GB_BATCH          \
    ") RETURNING 1"

const char gb_runs_delete_oldest_sql[] =
    DELETE_WHERE("tenant_id = $1 AND " ENDED " AND run_id < $3 AND state_changed_at < $2");

bool gb_runs_expire_suspended(gb_db *db, int64_t cutoff_ms, const atomic_bool *stopping,
                              gb_error *err)
{
    GB_AUTO_FREE char *sql = gb_format(
        "UPDATE runs SET state = 'expired', state_changed_at = %" PRId64 ", env = NULL "
        "WHERE " GB_RUNS_BATCH("state = 'suspended' AND state_changed_at < $1") " RETURNING 1",
        gb_wall_ms());
    return gb_delete_in_batches(db, sql, GB_SQL_NUMBER(cutoff_ms), stopping, err);
}

/* A trigger deletes their labels. */
bool gb_runs_delete_ended(gb_db *db, int64_t cutoff_ms, const atomic_bool *stopping, gb_error *err)
{
    return gb_delete_in_batches(db, DELETE_WHERE(ENDED " AND state_changed_at < $1"),
                                GB_SQL_NUMBER(cutoff_ms), stopping, err);
}

bool gb_runs_delete_replays(gb_db *db, gb_error *err)
{
    return gb_db_run(db,
                     "DELETE FROM bridge_records WHERE NOT EXISTS (SELECT 1 FROM runs WHERE "
                     "runs.run_id = bridge_records.run_id AND state IN ('active', 'suspended'))",
                     NULL, NULL, err);
}
