/* An error as a caller sees it, whatever the protocol. */
#ifndef GB_WORKER_CALLS_FAILURE_H
#define GB_WORKER_CALLS_FAILURE_H

#include "worker/common/schema.h"

extern const gb_field gb_failure_fields[];

const char *gb_failure_code(gb_status status);

/* {"error": {"code", "message", "retryable"}}, with the members of `details` unless it is NULL. */
json_t *gb_failure_json(const gb_error *err, json_t *details);

#endif
