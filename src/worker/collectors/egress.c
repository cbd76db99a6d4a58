#include "egress/reason.h"
#include "worker/collector.h"
#include "worker/egress/journal.h"

/* Starts each series at zero, so that an alert on its rate sees the first refusal. */
static void collect(gb_worker *worker)
{
    for (gb_reason reason = 0; reason < GB_REASON_ALLOWED; reason++)
        if (reason != GB_REASON_NOT_PUBLIC_HTTPS)
            gb_metric_add(worker->metrics, &gb_metric_egress_refusals, gb_reasons[reason].name, 0);
}

const gb_collector gb_collector_egress = {collect};
