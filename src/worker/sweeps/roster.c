#include "worker/executors/roster.h"
#include "worker/sweep.h"

static bool run(gb_worker *worker, gb_error *err)
{
    GB_DB_URGENTLY_FOR(NULL);
    return gb_roster_refresh(worker->roster, err);
}

const gb_sweep gb_sweep_roster = {"roster", 2000, run, GB_EVERYWHERE};
