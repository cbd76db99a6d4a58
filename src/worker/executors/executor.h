/* One executor of a cluster, as this worker sees it. A thread for each asks how it is and vouches
 * for the sandboxes that the database places there, so one that hangs delays no other. */
#ifndef GB_WORKER_EXECUTORS_EXECUTOR_H
#define GB_WORKER_EXECUTORS_EXECUTOR_H

#include "worker/executors/backend.h"

#include <glovebox/executor.h>

typedef struct gb_executor gb_executor;

typedef struct gb_executor_view {
    json_t *status;   /* the last that it gave, or NULL; each view has its own */
    int64_t held;     /* its sandboxes then, and what this worker has added and removed since */
    bool silent;      /* it failed the last survey, as `failure` says */
    bool lost;        /* and has for cluster.executor_timeout_seconds */
    bool shunned;     /* see gb_executor_shun */
    gb_error failure; /* for the operator */
} gb_executor_view;

#define GB_AUTO_VIEW GB_CLEANUP(gb_executor_view_release) gb_executor_view

bool gb_executor_new(const gb_roster *roster, const char *address, gb_executor_identity *identity,
                     gb_executor **executor, gb_error *err);
void gb_executor_free(gb_executor *executor);

const char *gb_executor_address(const gb_executor *executor);

/* Its failures do not show the address, so a tenant may see them. */
gb_execution *gb_executor_port(const gb_executor *executor);

/* Starts or stops the surveys, from one thread only. To stop may take several calls. */
bool gb_executor_watch(gb_executor *executor, bool wanted, gb_error *err);

gb_executor_view gb_executor_look(gb_executor *executor, bool with_status);
void gb_executor_view_release(gb_executor_view *view);

/* As the port's own, and they correct `held` until the next survey. */
bool gb_executor_provision(gb_executor *executor, const gb_spec *spec, const gb_starter *starter,
                           gb_handle *handle, gb_error *err);
bool gb_executor_destroy(gb_executor *executor, const gb_handle *handle, gb_error *err);

/* Puts it behind the others for a minute. One that cannot start sandboxes stays the emptiest. */
void gb_executor_shun(gb_executor *executor);

#endif
