#include "worker/sweep.h"

/* Records hold what hosts replied, so they go as soon as no script can use them. */
static bool run(gb_worker *worker, gb_error *err)
{
    return gb_db_run(worker->db,
                     "DELETE FROM bridge_records WHERE NOT EXISTS (SELECT 1 FROM runs WHERE "
                     "runs.run_id = bridge_records.run_id AND state IN ('active', 'suspended'))",
                     NULL, NULL, err);
}

const gb_sweep gb_sweep_bridge = {"bridge", 60 * 1000, run, GB_EVERYWHERE};
