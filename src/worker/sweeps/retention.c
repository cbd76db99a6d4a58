#include "worker/runs/retention.h"
#include "base/clock.h"
#include "worker/common/batches.h"
#include "worker/common/times.h"
#include "worker/sweep.h"

static bool run(gb_worker *worker, gb_error *err)
{
    const gb_worker_config *config = &worker->config->worker;
    const atomic_bool *stopping = &worker->self.stopping;
    int64_t now_ms = gb_wall_ms();
    int64_t cutoff_ms = now_ms - (int64_t)config->audit_retention_days * GB_DAY_MS;
    return gb_runs_expire_suspended(
               worker->db, now_ms - (int64_t)config->suspended_days * GB_DAY_MS, stopping, err) &&
           gb_delete_in_batches(worker->db,
                                "DELETE FROM audit WHERE call_id IN (SELECT call_id FROM audit "
                                "WHERE started_at < $1" GB_BATCH ") RETURNING call_id",
                                GB_SQL_NUMBER(cutoff_ms), stopping, err) &&
           gb_runs_delete_ended(worker->db, cutoff_ms, stopping, err);
}

const gb_sweep gb_sweep_retention = {"retention", 600 * 1000, run, GB_EVERYWHERE};
