/* Building the parts of a worker, and taking them down. */
#ifndef GB_WORKER_STARTUP_H
#define GB_WORKER_STARTUP_H

#include "worker/worker.h"

/* Reads and opens what only root can, then gives up root for good and opens the database. The
 * current directory is `directory` from then on. No other thread may exist yet. */
bool gb_worker_open(const gb_config *config, int directory, gb_worker **worker, gb_error *err);
void gb_worker_free(gb_worker *worker);
GB_DEFINE_AUTO(gb_worker)

#endif
