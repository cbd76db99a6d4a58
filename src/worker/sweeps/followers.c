#include "worker/egress/followers.h"
#include "worker/sweep.h"

static bool run(gb_worker *worker, gb_error *err)
{
    return gb_followers_tend(worker->followers, err);
}

const gb_sweep gb_sweep_followers = {"followers", 1000, run, GB_EVERYWHERE};
