/* A call's beginning and end. */
#ifndef GB_WORKER_CALLS_ADMISSION_H
#define GB_WORKER_CALLS_ADMISSION_H

#include "worker/calls/call.h"

extern const gb_metric gb_metric_kills;

/* Admits a call on an active run of the caller's own tenant, and records it with `audited`, the
 * arguments to keep. `tool` is a constant. The caller has checked the scope. */
bool gb_run_call_begin(gb_worker *worker, const gb_caller *caller, const char *tool,
                       const json_t *audited, gb_run_call **call, gb_error *err);

/* Records the outcome, which is GB_OK or a failure's status, and frees the call. */
void gb_run_call_end(gb_run_call *call, gb_status outcome);

/* Counts `count` requests, from any front, towards the rate of the principal's tenant. */
bool gb_admit_requests(gb_worker *worker, const gb_principal *principal, size_t count,
                       gb_error *err);

#endif
