/* Watching the sandbox's use of memory and disk from the host, where it cannot lie. */
#ifndef GB_KEEPER_GAUGE_H
#define GB_KEEPER_GAUGE_H

#include "wire/monitor.h"

#include <jansson.h>

typedef struct gb_gauge {
    uint64_t counters[GB_COUNTERS];
    bool out_of_bytes, out_of_inodes;
} gb_gauge;

/* What has happened since the reading before. */
typedef struct gb_gauge_news {
    bool killed_for_memory, volume_filled;
} gb_gauge_news;

/* A sandbox that cannot be watched must not run, so the process exits if it cannot read. */
gb_gauge_news gb_gauge_read(gb_gauge *gauge, const gb_monitor_message *setup);

/* For a client that asks: {cpu_us, memory_bytes, disk_bytes, disk_free_bytes}, or NULL. */
json_t *gb_gauge_describe(const gb_monitor_message *setup);

#endif
