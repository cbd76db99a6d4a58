/* Metrics that are read at each scrape. collectors/NAME.c defines gb_collector_NAME, and the build
 * lists them. */
#ifndef GB_WORKER_COLLECTOR_H
#define GB_WORKER_COLLECTOR_H

#include "worker/common/metrics.h"
#include "worker/worker.h"

typedef struct gb_collector {
    void (*collect)(gb_worker *worker);
} gb_collector;

/* Runs the collectors, and appends the text format. */
void gb_metrics_scrape(gb_worker *worker, gb_buffer *text);

#endif
