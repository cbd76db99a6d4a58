#include "worker/operations/templates/builds.h"
#include "worker/sweep.h"

const gb_sweep gb_sweep_template_builds = {"template_builds", 20 * 1000, gb_builds_sweep,
                                           GB_EVERYWHERE};
