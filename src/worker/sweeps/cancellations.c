#include "worker/cluster/cancellations.h"
#include "worker/sweep.h"

const gb_sweep gb_sweep_cancellations = {"cancellations", 200, gb_cancellations_apply,
                                         GB_IN_A_CLUSTER};
