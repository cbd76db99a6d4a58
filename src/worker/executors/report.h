/* What an operator is told of a cluster's executors. */
#ifndef GB_WORKER_EXECUTORS_REPORT_H
#define GB_WORKER_EXECUTORS_REPORT_H

#include "worker/common/schema.h"
#include "worker/executors/remotes.h"

extern const char *const gb_executor_state_names[]; /* ends in NULL */
extern const gb_field gb_executor_fields[];

/* An array in the shape of gb_executor_fields. */
bool gb_report_each(gb_remotes *remotes, gb_db *db, json_t **executors, gb_error *err);

/* One status of wire/status.h for them all. Fails if none answers. */
bool gb_report_sum(gb_remotes *remotes, json_t **status, gb_error *err);

#endif
