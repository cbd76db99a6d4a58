#include "worker/collector.h"
#include "worker/common/metrics.h"
#include "worker/executors/report.h"
#include "worker/executors/roster.h"

#include <string.h>

static const gb_metric executors = {"glovebox_executors", GB_GAUGE,
                                    "A cluster's executors, as this worker sees them.", "state"};

static void collect(gb_worker *worker)
{
    json_auto_t *each = NULL;
    gb_error err;
    if (!gb_roster_describe(worker->roster, &each, &err) || !each)
        return;
    for (const char *const *state = gb_executor_state_names; *state; state++) {
        int count = 0;
        for (size_t i = 0; i < json_array_size(each); i++)
            count += strcmp(gb_member_text(json_array_get(each, i), "state"), *state) == 0;
        gb_metric_set(worker->metrics, &executors, *state, count);
    }
}

const gb_collector gb_collector_cluster = {collect};
