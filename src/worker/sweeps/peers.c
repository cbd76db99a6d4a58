#include "worker/cluster/peers.h"
#include "worker/cluster/cancellations.h"
#include "worker/cluster/turns.h"
#include "worker/sweep.h"

static bool run(gb_worker *worker, gb_error *err)
{
    return gb_shared_turns_tidy(worker, err) && gb_peers_clear_dead(worker->peers, err) &&
           gb_cancellations_expire(worker->db, err);
}

const gb_sweep gb_sweep_peers = {"peers", 1000, run, GB_IN_A_CLUSTER};
