/* Which workers are alive. Each writes a heartbeat, and the living clean up after the dead. */
#ifndef GB_WORKER_CLUSTER_PEERS_H
#define GB_WORKER_CLUSTER_PEERS_H

#include "worker/worker.h"

/* From one thread only. */
bool gb_peers_beat(gb_worker *worker, gb_error *err);

/* Lapses the leases of workers that have been silent for cluster.worker_timeout_seconds, and gives
 * back their turns. */
bool gb_peers_bury(gb_worker *worker, gb_error *err);

/* For a worker that stops cleanly: its runs go on, with whichever worker is called next. */
bool gb_peers_leave(gb_worker *worker, gb_error *err);

#endif
