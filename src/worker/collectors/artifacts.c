#include "worker/common/artifacts.h"
#include "worker/collector.h"
#include "worker/common/metrics.h"

static const gb_metric stored = {"glovebox_artifact_bytes", GB_GAUGE,
                                 "Bytes that count against a tenant's cap.", "tenant"};
static const gb_metric deleted = {"glovebox_artifact_deletions_total", GB_COUNTER,
                                  "Artifacts and leftovers that this worker deleted.", "cause"};
static const gb_metric freed = {"glovebox_artifact_deleted_bytes_total", GB_COUNTER,
                                "Bytes that those deletions gave back to tenants.", "cause"};

static void collect(gb_worker *worker)
{
    GB_AUTO(gb_rows) *rows = NULL;
    gb_error err;
    if (gb_artifacts_usage(worker->artifacts, &rows, &err))
        for (size_t row = 0; row < gb_rows_count(rows); row++)
            gb_metric_set(worker->metrics, &stored, gb_rows_text(rows, row, 0),
                          (double)gb_rows_number(rows, row, 1));
    for (gb_deletion_cause cause = 0; cause < GB_DELETION_CAUSES; cause++) {
        gb_deletions deletions = gb_artifacts_deletions(worker->artifacts, cause);
        gb_metric_set(worker->metrics, &deleted, deletions.cause, (double)deletions.count);
        gb_metric_set(worker->metrics, &freed, deletions.cause, (double)deletions.bytes);
    }
}

const gb_collector gb_collector_artifacts = {collect};
