/* A sandbox can end without the worker's asking, as all do when the executor restarts. Its run
 * keeps the handle, so that the next call reports the loss, but gives up its place under the
 * tenant's cap. */
#include "base/clock.h"
#include "base/json.h"
#include "worker/sweep.h"

#include <string.h>

static bool is_listed(const json_t *status, const char *environment_id)
{
    const json_t *sandboxes = json_object_get(status, "sandboxes");
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        const char *id =
            gb_json_string(json_object_get(json_array_get(sandboxes, i), "environment_id"));
        if (id && strcmp(id, environment_id) == 0)
            return true;
    }
    return false;
}

static bool run(gb_worker *worker, gb_error *err)
{
    /* Read before the executor is asked, so that each of these is older than its answer. */
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(worker->db,
                   "SELECT run_id, environment_id, sandbox_expires_at FROM runs "
                   "WHERE state = 'active' AND worker_id = $1 AND sandbox_expires_at > $2 AND "
                   "sandbox_expires_at > sandbox_created_at",
                   GB_VALUES(GB_SQL_TEXT(worker->id), GB_SQL_NUMBER(gb_wall_ms())), &rows, err))
        return false;
    json_auto_t *status = NULL;
    gb_error unreachable; /* which says nothing of its sandboxes */
    if (gb_rows_count(rows) == 0 || !gb_worker_executor_status(worker, &status, &unreachable) ||
        json_is_null(status))
        return true;
    for (size_t i = 0; i < gb_rows_count(rows); i++)
        if (!is_listed(status, gb_rows_text(rows, i, 1)) &&
            !gb_db_run(worker->db,
                       "UPDATE runs SET sandbox_expires_at = $3 "
                       "WHERE run_id = $1 AND sandbox_expires_at = $2",
                       GB_VALUES(GB_SQL_TEXT(gb_rows_text(rows, i, 0)),
                                 GB_SQL_NUMBER(gb_rows_number(rows, i, 2)),
                                 GB_SQL_NUMBER(gb_wall_ms())),
                       NULL, err))
            return false;
    return true;
}

const gb_sweep gb_sweep_losses = {"losses", 2000, run};
