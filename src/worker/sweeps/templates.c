#include "base/clock.h"
#include "worker/common/times.h"
#include "worker/operations/templates/cache.h"
#include "worker/operations/templates/uploads.h"
#include "worker/sweep.h"

static bool run(gb_worker *worker, gb_error *err)
{
    return gb_templates_expire(worker->db, NULL, gb_wall_ms() - GB_DAY_MS, false, err) &&
           gb_uploads_expire(worker->db, err) && gb_build_cache_sweep(worker, err);
}

const gb_sweep gb_sweep_templates = {"templates", 600 * 1000, run, GB_EVERYWHERE};
