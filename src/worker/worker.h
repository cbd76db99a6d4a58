/* The parts of a worker, which startup.c builds. A front, an operation, a tool or a sweep gets all
 * of them, and passes on only those that it needs. main.c describes the layout. */
#ifndef GB_WORKER_WORKER_H
#define GB_WORKER_WORKER_H

#include "config/config.h"
#include "db/db.h"
#include "worker/common/instance.h"

#include <jansson.h>

typedef struct gb_worker {
    const gb_config *config;
    gb_instance self;
    gb_strings environment; /* tier 1 */
    gb_db *db;
    struct gb_artifact_store *store;
    struct gb_artifacts *artifacts;
    struct gb_metrics *metrics;
    struct gb_quotas *quotas;
    struct gb_boundary *boundary;
    struct gb_roster *roster;
    struct gb_broker *broker;
    struct gb_followers *followers;
    struct gb_snapshots *snapshots;
    struct gb_sandboxes *sandboxes;
    struct gb_leases *leases;
    struct gb_calls *calls;
    struct gb_pending *pending;
    struct gb_peers *peers;
    struct gb_builds *builds;
} gb_worker;

#endif
