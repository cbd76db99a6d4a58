#include "worker/cluster/cancellations.h"
#include "worker/sweep.h"

static bool run(gb_worker *worker, gb_error *err)
{
    GB_DB_URGENTLY_FOR(NULL);
    return gb_cancellations_apply(worker->db, worker->calls, worker->pending, err);
}

const gb_sweep gb_sweep_cancellations = {"cancellations", 200, run, GB_IN_A_CLUSTER};
