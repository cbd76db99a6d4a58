#include "worker/releases.h"
#include "worker/sweep.h"

const gb_sweep gb_sweep_releases = {"releases", 250, gb_releases_run, GB_EVERYWHERE};
