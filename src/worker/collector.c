#include "worker/collector.h"

#define GB_ENTRY(name) extern const gb_collector gb_collector_##name;
#include "collectors.inc"
#undef GB_ENTRY

static const gb_collector *const collectors[] = {
#define GB_ENTRY(name) &gb_collector_##name,
#include "collectors.inc"
#undef GB_ENTRY
};

void gb_metrics_scrape(gb_worker *worker, gb_buffer *text)
{
    for (size_t i = 0; i < GB_COUNT(collectors); i++)
        collectors[i]->collect(worker);
    gb_metrics_write(worker->metrics, text);
}
