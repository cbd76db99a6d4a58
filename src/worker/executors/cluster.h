/* A roster of executors on other hosts. */
#ifndef GB_WORKER_EXECUTORS_CLUSTER_H
#define GB_WORKER_EXECUTORS_CLUSTER_H

#include "worker/executors/backend.h"

/* Sets the backend, which is to be closed even after a failure. */
bool gb_cluster_roster_open(gb_roster *roster, gb_error *err);

#endif
