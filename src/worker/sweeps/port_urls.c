#include "worker/runs/port_urls.h"
#include "worker/sweep.h"

/* This only tidies: a URL has stopped working as soon as its lease has ended. */
static bool run(gb_worker *worker, gb_error *err)
{
    return gb_port_urls_delete_ended(worker->db, err);
}

const gb_sweep gb_sweep_port_urls = {"port_urls", 600 * 1000, run, GB_EVERYWHERE};
