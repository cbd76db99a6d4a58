/* Periodic jobs. sweeps/NAME.c defines gb_sweep_NAME, and the build lists them. Each runs at
 * start-up and then at its interval, on a thread of its own, so a slow one delays no other. */
#ifndef GB_WORKER_SWEEP_H
#define GB_WORKER_SWEEP_H

#include "worker/worker.h"

typedef struct gb_sweep {
    const char *name;
    int64_t interval_ms;
    bool (*run)(gb_worker *worker, gb_error *err); /* a failure is logged */
    enum {
        GB_EVERYWHERE,
        GB_IN_A_CLUSTER,
    } where;
} gb_sweep;

typedef struct gb_sweepers gb_sweepers;

bool gb_sweepers_start(gb_worker *worker, gb_sweepers **sweepers, gb_error *err);
void gb_sweepers_free(gb_sweepers *sweepers);
GB_DEFINE_AUTO(gb_sweepers)

#endif
