#include "worker/collector.h"

static const gb_metric version = {"glovebox_build_info", GB_GAUGE,
                                  "Always 1. Its label is the worker's version.", "version"};

static void collect(gb_worker *worker)
{
    gb_metric_set(worker->metrics, &version, GB_VERSION, 1);
}

const gb_collector gb_collector_version = {collect};
