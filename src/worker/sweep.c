#include "worker/sweep.h"

#include "base/log.h"
#include "worker/cluster/peers.h"
#include "worker/common/ticker.h"

#define GB_ENTRY(name) extern const gb_sweep gb_sweep_##name;
#include "sweeps.inc"
#undef GB_ENTRY

static const gb_sweep *const sweeps[] = {
#define GB_ENTRY(name) &gb_sweep_##name,
#include "sweeps.inc"
#undef GB_ENTRY
};

typedef struct sweeper {
    gb_worker *worker;
    const gb_sweep *sweep;
    gb_ticker *ticker;
} sweeper;

struct gb_sweepers {
    sweeper each[GB_COUNT(sweeps)];
};

static void run_once(void *context)
{
    const sweeper *one = context;
    gb_error err;
    if (!one->sweep->run(one->worker, &err))
        GB_LOG(GB_ERROR, "sweep.failed", GB_TEXT("sweep", one->sweep->name),
               GB_TEXT("message", err.message));
}

bool gb_sweepers_start(gb_worker *worker, gb_sweepers **sweepers, gb_error *err)
{
    GB_AUTO(gb_sweepers) *made = gb_alloc(sizeof *made);
    for (size_t i = 0; i < GB_COUNT(sweeps); i++) {
        sweeper *one = &made->each[i];
        *one = (sweeper){.worker = worker, .sweep = sweeps[i]};
        if (sweeps[i]->where == GB_IN_A_CLUSTER && !gb_peers_exist(worker->peers))
            continue;
        if (!gb_ticker_start(sweeps[i]->interval_ms, run_once, one, &one->ticker, err))
            return false;
    }
    *sweepers = GB_TAKE(made);
    return true;
}

void gb_sweepers_free(gb_sweepers *sweepers)
{
    for (size_t i = 0; sweepers && i < GB_COUNT(sweeps); i++)
        gb_ticker_free(sweepers->each[i].ticker);
    free(sweepers);
}
