#include "worker/collector.h"
#include "worker/common/metrics.h"
#include "worker/common/schema.h"
#include "worker/executors/roster.h"

static const gb_metric up = {"glovebox_executor_up", GB_GAUGE,
                             .help = "1 if the executor answers, or any of a cluster's."};
static const gb_metric live = {"glovebox_sandboxes", GB_GAUGE,
                               .help = "Sandboxes that belong to a run."};

static const struct {
    const char *member;
    gb_metric metric;
} figures[] = {
    {"pooled", {"glovebox_sandboxes_pooled", GB_GAUGE, .help = "Booted sandboxes in the pool."}},
    {"pool_bytes",
     {"glovebox_pool_memory_bytes", GB_GAUGE,
      .help = "Memory of the pooled sandboxes that follow demand."}},
    {"pool_hits",
     {"glovebox_pool_hits_total", GB_COUNTER, .help = "Sandboxes that were ready when asked for."}},
    {"pool_misses",
     {"glovebox_pool_misses_total", GB_COUNTER, .help = "Sandboxes whose boot a run waited for."}},
    {"pool_discarded",
     {"glovebox_pool_discarded_total", GB_COUNTER,
      .help = "Pooled sandboxes that were ended unused."}},
    {"max_sandboxes", {"glovebox_sandboxes_max", GB_GAUGE, .help = "The executor's capacity."}},
    {"reaped",
     {"glovebox_orphans_reaped_total", GB_COUNTER,
      .help = "Sandboxes destroyed because no worker vouched for them."}},
    {"expired",
     {"glovebox_sandboxes_expired_total", GB_COUNTER,
      .help = "Sandboxes destroyed at the hard cap."}},
    {"destroy_failures",
     {"glovebox_destroy_failures_total", GB_COUNTER, .help = "Attempts to destroy that failed."}},
    {"alerts", {"glovebox_alerts_total", GB_COUNTER, .help = "Alerts that the executor raised."}},
};

static void collect(gb_worker *worker)
{
    json_auto_t *status = NULL;
    gb_error err;
    gb_metric_set(worker->metrics, &up, NULL, gb_roster_status(worker->roster, &status, &err));
    if (!json_is_object(status))
        return;
    gb_metric_set(worker->metrics, &live, NULL,
                  (double)json_array_size(json_object_get(status, "sandboxes")));
    for (size_t i = 0; i < GB_COUNT(figures); i++)
        gb_metric_set(worker->metrics, &figures[i].metric, NULL,
                      (double)gb_member_number(status, figures[i].member, 0));
}

const gb_collector gb_collector_executor = {collect};
