/* What a caller can do to a run, through any front. Each function checks the caller's scope and
 * tenant itself. */
#ifndef GB_WORKER_OPERATIONS_RUNS_H
#define GB_WORKER_OPERATIONS_RUNS_H

#include "worker/common/principal.h"
#include "worker/runs/run.h"
#include "worker/worker.h"

extern const gb_field gb_run_settings_fields[];

/* Starts a run of the principal's tenant. `settings` has the shape of gb_run_settings_fields.
 * `idempotency_key` may be NULL; with one that was used before, it gives that request's run. */
bool gb_run_start(gb_worker *worker, const gb_principal *principal, const json_t *settings,
                  const char *idempotency_key, gb_run *run, gb_error *err);

/* Starts a run that a fork has filled in, under its tenant's present policy and caps. */
bool gb_run_start_copy(gb_worker *worker, const json_t *settings, gb_run *run, gb_error *err);

typedef enum gb_run_action {
    GB_ACTION_HEARTBEAT,
    GB_ACTION_INTERRUPT,
    GB_ACTION_SUSPEND,
    GB_ACTION_RESUME,
    GB_ACTION_FINISH,
    GB_ACTION_CANCEL, /* an operator may do this, or interrupt, to another tenant's run */
} gb_run_action;

typedef struct gb_run_request {
    gb_run_action action;
    const char *run_id;
    uint64_t lease_epoch; /* 0 for whichever is current */
    const json_t *attach; /* to finish: an array of the ids of exports to keep, or NULL */
} gb_run_request;

bool gb_run_act(gb_worker *worker, const gb_principal *principal, const gb_run_request *request,
                gb_error *err);

#endif
