/* How a sandbox is made on whichever executor the roster chooses, if not by gb_provision. */
#ifndef GB_WORKER_EXECUTORS_STARTER_H
#define GB_WORKER_EXECUTORS_STARTER_H

#include <glovebox/execution.h>

/* `start` may be called for one executor after another. */
typedef struct gb_starter {
    bool (*start)(void *context, gb_execution *port, const gb_spec *spec, gb_handle *handle,
                  gb_error *err);
    void *context;
} gb_starter;

static inline bool gb_start_sandbox(const gb_starter *starter, gb_execution *port,
                                    const gb_spec *spec, gb_handle *handle, gb_error *err)
{
    return starter ? starter->start(starter->context, port, spec, handle, err)
                   : gb_provision(port, spec, handle, err);
}

#endif
