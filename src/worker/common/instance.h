/* This worker process: its id, and whether it takes new work. */
#ifndef GB_WORKER_COMMON_INSTANCE_H
#define GB_WORKER_COMMON_INSTANCE_H

#include <glovebox/execution.h>
#include <stdatomic.h>

typedef struct gb_instance {
    char id[GB_ID_SIZE];  /* on one host, it outlasts a restart */
    atomic_bool draining; /* grants no new lease */
    atomic_bool stopping; /* admits no call either */
} gb_instance;

/* GB_EXECUTION_UNAVAILABLE while the worker drains or stops. */
bool gb_instance_admits(const gb_instance *self, gb_error *err);

#endif
