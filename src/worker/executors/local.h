/* A roster of one executor: this host's, or the fake. */
#ifndef GB_WORKER_EXECUTORS_LOCAL_H
#define GB_WORKER_EXECUTORS_LOCAL_H

#include "worker/executors/backend.h"

/* Sets the backend, which is to be closed even after a failure. */
bool gb_local_roster_open(gb_roster *roster, gb_error *err);

#endif
