/* The workers that share the database, of which one host has only this one. In a cluster each
 * writes a heartbeat, and the living clean up after the dead. */
#ifndef GB_WORKER_CLUSTER_PEERS_H
#define GB_WORKER_CLUSTER_PEERS_H

#include "worker/calls/pending.h"
#include "worker/runs/leases.h"

typedef struct gb_peers gb_peers;

/* For free(). */
gb_peers *gb_peers_new(const gb_cluster_config *config, const gb_leases *leases,
                       gb_pending *pending);

/* Whether another worker may serve this one's runs. */
bool gb_peers_exist(const gb_peers *peers);

/* At the start, and at a clean stop. A sole worker's leases lapse at both. In a cluster they go on,
 * with whichever worker is called next. */
bool gb_peers_join(gb_peers *peers, gb_error *err);
bool gb_peers_leave(gb_peers *peers, gb_error *err);

/* Cancels the run's running command, whichever worker serves it. */
bool gb_peers_interrupt(gb_peers *peers, const gb_run *run, gb_error *err);

/* Asks the other workers to cancel the call or the pending request that `subject` names. */
bool gb_peers_cancel(gb_peers *peers, const char *subject, gb_error *err);

/* For a cluster's sweeps, each from one thread. The second lapses the leases of workers that have
 * been silent for cluster.worker_timeout_seconds, and gives back their turns. */
bool gb_peers_beat(gb_peers *peers, gb_error *err);
bool gb_peers_clear_dead(gb_peers *peers, gb_error *err);

#endif
