#include "worker/runs/retention.h"

#include "base/clock.h"
#include "worker/common/batches.h"

#define ENDED_BEFORE                                                                               \
    "state IN ('finished', 'cancelled', 'expired') AND state_changed_at < $1 "                     \
    "ORDER BY run_id LIMIT 1000"

bool gb_runs_expire_suspended(gb_db *db, int64_t cutoff_ms, gb_error *err)
{
    return gb_db_run(db,
                     "UPDATE runs SET state = 'expired', state_changed_at = $1, env = NULL "
                     "WHERE state = 'suspended' AND state_changed_at < $2",
                     GB_VALUES(GB_SQL_NUMBER(gb_wall_ms()), GB_SQL_NUMBER(cutoff_ms)), NULL, err);
}

bool gb_runs_delete_ended(gb_db *db, int64_t cutoff_ms, const atomic_bool *stopping, gb_error *err)
{
    return gb_delete_in_batches(db,
                                "DELETE FROM run_labels WHERE run_id IN (SELECT run_id FROM runs "
                                "JOIN run_labels USING (run_id) WHERE " ENDED_BEFORE
                                ") RETURNING run_id",
                                GB_SQL_NUMBER(cutoff_ms), stopping, err) &&
           gb_delete_in_batches(db,
                                "DELETE FROM runs WHERE run_id IN "
                                "(SELECT run_id FROM runs WHERE " ENDED_BEFORE ") RETURNING run_id",
                                GB_SQL_NUMBER(cutoff_ms), stopping, err);
}

bool gb_runs_delete_replays(gb_db *db, gb_error *err)
{
    return gb_db_run(db,
                     "DELETE FROM bridge_records WHERE NOT EXISTS (SELECT 1 FROM runs WHERE "
                     "runs.run_id = bridge_records.run_id AND state IN ('active', 'suspended'))",
                     NULL, NULL, err);
}
