#include "worker/cluster/peers.h"
#include "worker/sweep.h"

const gb_sweep gb_sweep_heartbeat = {"heartbeat", 400, gb_peers_beat, GB_IN_A_CLUSTER};
