#include "worker/common/metrics.h"

#include "base/lock.h"
#include "base/memory.h"

#include <inttypes.h>
#include <string.h>

static const double bounds[] = {0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
                                0.5,    1,     2.5,  10,    60,   300};

/* The series of one metric are neighbours in the list, as the text format wants them. */
typedef struct series {
    struct series *next;
    const gb_metric *metric;
    char *label;
    double value; /* a histogram's sum */
    uint64_t count;
    uint64_t buckets[GB_COUNT(bounds)];
} series;

struct gb_metrics {
    pthread_mutex_t lock;
    series *first;
};

gb_metrics *gb_metrics_new(void)
{
    gb_metrics *metrics = gb_alloc(sizeof *metrics);
    pthread_mutex_init(&metrics->lock, NULL);
    return metrics;
}

void gb_metrics_free(gb_metrics *metrics)
{
    for (series *next; metrics && metrics->first; metrics->first = next) {
        next = metrics->first->next;
        free(metrics->first->label);
        free(metrics->first);
    }
    free(metrics);
}

static series *series_for(gb_metrics *metrics, const gb_metric *metric, const char *label)
{
    series **link = &metrics->first;
    while (*link && (*link)->metric != metric)
        link = &(*link)->next;
    for (; *link && (*link)->metric == metric; link = &(*link)->next)
        if (!label || strcmp((*link)->label, label) == 0)
            return *link;
    series *made = gb_alloc(sizeof *made);
    *made = (series){.next = *link, .metric = metric, .label = gb_copy_string(label ? label : "")};
    return *link = made;
}

void gb_metric_add(gb_metrics *metrics, const gb_metric *metric, const char *label, double amount)
{
    GB_LOCKED(&metrics->lock);
    series *found = series_for(metrics, metric, label);
    found->value += amount;
    found->count++;
    for (size_t i = 0; i < GB_COUNT(bounds); i++)
        found->buckets[i] += amount <= bounds[i];
}

void gb_metric_set(gb_metrics *metrics, const gb_metric *metric, const char *label, double value)
{
    GB_LOCKED(&metrics->lock);
    series_for(metrics, metric, label)->value = value;
}

static void append_series(gb_buffer *text, const series *one)
{
    const char *name = one->metric->name, *label = one->metric->label;
    GB_AUTO_FREE char *labels = label ? gb_format("{%s=\"%s\"}", label, one->label) : NULL;
    const char *whole = labels ? labels : "";
    if (one->metric->kind != GB_HISTOGRAM) {
        gb_buffer_printf(text, "%s%s %.15g\n", name, whole, one->value);
        return;
    }
    GB_AUTO_FREE char *bucket = label ? gb_format("%s_bucket{%s=\"%s\",", name, label, one->label)
                                      : gb_format("%s_bucket{", name);
    for (size_t i = 0; i < GB_COUNT(bounds); i++)
        gb_buffer_printf(text, "%sle=\"%g\"} %" PRIu64 "\n", bucket, bounds[i], one->buckets[i]);
    gb_buffer_printf(text, "%sle=\"+Inf\"} %" PRIu64 "\n%s_sum%s %.15g\n%s_count%s %" PRIu64 "\n",
                     bucket, one->count, name, whole, one->value, name, whole, one->count);
}

void gb_metrics_write(gb_metrics *metrics, gb_buffer *text)
{
    static const char *const kinds[] = {"counter", "gauge", "histogram"};
    GB_LOCKED(&metrics->lock);
    for (const series *one = metrics->first; one;) {
        const gb_metric *metric = one->metric;
        gb_buffer_printf(text, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help,
                         metric->name, kinds[metric->kind]);
        for (; one && one->metric == metric; one = one->next)
            append_series(text, one);
    }
}
