#include "worker/runs/e2b.h"
#include "worker/sweep.h"

/* This only tidies: a sandbox's secrets have stopped working as soon as its run has ended. */
static bool run(gb_worker *worker, gb_error *err)
{
    return gb_e2b_delete_ended(worker->db, err);
}

const gb_sweep gb_sweep_e2b_records = {"e2b_records", 600 * 1000, run, GB_EVERYWHERE};
