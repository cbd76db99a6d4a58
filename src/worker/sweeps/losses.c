#include "worker/losses.h"
#include "worker/executors.h"
#include "worker/sweep.h"

static bool run(gb_worker *worker, gb_error *err)
{
    GB_AUTO(gb_rows) *placed = NULL;
    if (!gb_db_run(worker->db, GB_SELECT_PLACED "worker_id = $1",
                   GB_VALUES(GB_SQL_TEXT(worker->id)), &placed, err))
        return false;
    json_auto_t *status = NULL;
    gb_error unreachable; /* which says nothing of its sandboxes */
    return gb_rows_count(placed) == 0 || !gb_executors_status(worker, &status, &unreachable) ||
           json_is_null(status) || gb_note_losses(worker->db, placed, status, err);
}

/* In a cluster, each executor's survey does this. */
const gb_sweep gb_sweep_losses = {"losses", 2000, run, GB_ON_ONE_HOST};
