#include "worker/common/artifacts.h"
#include "worker/sweep.h"

static bool run(gb_worker *worker, gb_error *err)
{
    return gb_artifacts_sweep(worker->artifacts, err);
}

const gb_sweep gb_sweep_artifacts = {"artifacts", 60 * 1000, run, GB_EVERYWHERE};
