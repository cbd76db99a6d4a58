/* What an operator is told of a cluster's executors. */
#ifndef GB_WORKER_CLUSTER_REPORT_H
#define GB_WORKER_CLUSTER_REPORT_H

#include "worker/schema.h"
#include "worker/worker.h"

extern const char *const gb_executor_state_names[]; /* ends in NULL */
extern const gb_field gb_executor_fields[];

/* An array in the shape of gb_executor_fields, which is empty on one host. */
bool gb_report_each(gb_worker *worker, json_t **executors, gb_error *err);

/* One status of wire/status.h for them all. Fails if none answers. */
bool gb_report_sum(gb_worker *worker, json_t **status, gb_error *err);

#endif
