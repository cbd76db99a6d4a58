#include "worker/runs/snapshots.h"
#include "worker/collector.h"

static const gb_metric stored = {"glovebox_snapshot_bytes", GB_GAUGE,
                                 "Bytes that count against snapshots.max_bytes.", "tenant"};

static void collect(gb_worker *worker)
{
    GB_AUTO(gb_rows) *rows = NULL;
    gb_error err;
    if (gb_snapshots_usages(worker->db, &rows, &err))
        for (size_t row = 0; row < gb_rows_count(rows); row++)
            gb_metric_set(worker->metrics, &stored, gb_rows_text(rows, row, 0),
                          (double)gb_rows_number(rows, row, 1));
}

const gb_collector gb_collector_snapshots = {collect};
