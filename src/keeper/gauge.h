/* Watching a command's use of memory and disk from the host, where it cannot lie. */
#ifndef GB_KEEPER_GAUGE_H
#define GB_KEEPER_GAUGE_H

#include "wire/monitor.h"

typedef struct gb_gauge {
    gb_usage first, latest;
    uint64_t memory_peak_bytes;
    /* Whether the command has had room, so that having none is its own doing. */
    bool had_bytes, had_inodes;
} gb_gauge;

gb_gauge gb_gauge_start(gb_usage usage);

/* The limit that the command has run into, if any. */
gb_kill_reason gb_gauge_read(gb_gauge *gauge, gb_usage usage);

#endif
