#include "worker/cluster/peers.h"
#include "worker/sweep.h"

static bool run(gb_worker *worker, gb_error *err)
{
    GB_DB_URGENTLY_FOR(NULL);
    return gb_peers_beat(worker->peers, err);
}

const gb_sweep gb_sweep_heartbeat = {"heartbeat", 400, run, GB_IN_A_CLUSTER};
