/* A sandbox can end without the worker's asking, as all do when the executor restarts. Its run
 * keeps the handle, so that the next call reports the loss, but gives up its place under the
 * tenant's cap. */
#ifndef GB_WORKER_LOSSES_H
#define GB_WORKER_LOSSES_H

#include "db/db.h"

#include <jansson.h>

/* The runs that have a sandbox. It wants one more condition. */
#define GB_SELECT_PLACED                                                                           \
    "SELECT run_id, environment_id, sandbox_created_at, sandbox_expires_at FROM runs "             \
    "WHERE state = 'active' AND environment_id IS NOT NULL AND "

enum {
    GB_PLACED_RUN_ID,
    GB_PLACED_ENVIRONMENT_ID,
    GB_PLACED_CREATED_AT,
    GB_PLACED_EXPIRES_AT,
};

/* `placed` must have been read before their executor was asked for `status`. */
bool gb_note_losses(gb_db *db, const gb_rows *placed, const json_t *status, gb_error *err);

#endif
