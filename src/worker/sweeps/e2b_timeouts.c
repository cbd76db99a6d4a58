#include "worker/operations/e2b.h"
#include "worker/sweep.h"

const gb_sweep gb_sweep_e2b_timeouts = {"e2b_timeouts", 1000, gb_e2b_keep_time, GB_EVERYWHERE};
