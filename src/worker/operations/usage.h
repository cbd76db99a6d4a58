/* What each run's sandbox is using now, by its executor's latest sample. */
#ifndef GB_WORKER_OPERATIONS_USAGE_H
#define GB_WORKER_OPERATIONS_USAGE_H

#include "worker/common/schema.h"
#include "worker/worker.h"

extern const gb_field gb_usage_query_fields[], gb_usage_fields[];

/* For a validated query. It shows only the sandboxes of `tenant_id`, unless that is NULL. */
bool gb_usage_list(gb_worker *worker, const char *tenant_id, const json_t *query, json_t **reply,
                   gb_error *err);

#endif
