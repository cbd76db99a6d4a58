#include "worker/calls/admission.h"
#include "worker/calls/results.h"
#include "worker/collector.h"
#include "worker/common/metrics.h"

static const gb_metric active = {"glovebox_runs_active", GB_GAUGE,
                                 .help = "Runs that hold a lease."};
static const gb_metric draining = {"glovebox_draining", GB_GAUGE,
                                   .help = "1 while the worker grants no new lease."};

static void collect(gb_worker *worker)
{
    int64_t count;
    gb_error err;
    if (gb_runs_count_active(worker->db, &count, &err))
        gb_metric_set(worker->metrics, &active, NULL, (double)count);
    gb_metric_set(worker->metrics, &draining, NULL, worker->self.draining);
    /* A rate misses the first event of a series that did not start at zero. */
    for (gb_kill_reason reason = GB_KILL_TIMEOUT; gb_kill_reason_name(reason); reason++)
        gb_metric_add(worker->metrics, &gb_metric_kills, gb_kill_reason_name(reason), 0);
    for (gb_sandbox_event_kind kind = GB_EVENT_MEMORY; gb_sandbox_event_name(kind); kind++)
        gb_metric_add(worker->metrics, &gb_metric_sandbox_events, gb_sandbox_event_name(kind), 0);
}

const gb_collector gb_collector_runs = {collect};
