/* Prometheus metrics. A metric is a constant beside the code that moves it, and needs no
 * registration. Safe with threads. */
#ifndef GB_WORKER_COMMON_METRICS_H
#define GB_WORKER_COMMON_METRICS_H

#include "base/buffer.h"

typedef struct gb_metrics gb_metrics;

typedef struct gb_metric {
    const char *name;
    enum {
        GB_COUNTER,
        GB_GAUGE,
        GB_HISTOGRAM, /* of seconds */
    } kind;
    const char *help;
    const char *label; /* the name of its one label, if it has one */
} gb_metric;

gb_metrics *gb_metrics_new(void);
void gb_metrics_free(gb_metrics *metrics);

/* `label` is the label's value or NULL. It comes from a bounded set, and needs no escaping. Adding
 * to a histogram is one observation. */
void gb_metric_add(gb_metrics *metrics, const gb_metric *metric, const char *label, double amount);
void gb_metric_set(gb_metrics *metrics, const gb_metric *metric, const char *label, double value);

/* Appends the text format. */
void gb_metrics_write(gb_metrics *metrics, gb_buffer *text);

#endif
