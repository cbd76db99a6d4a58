/* Reading what a sandbox uses from its cgroup's files. The executor opens them, and gives the
 * keeper descriptors that can only read. */
#ifndef GB_WIRE_USAGE_H
#define GB_WIRE_USAGE_H

#include <stdbool.h>
#include <stdint.h>

typedef enum gb_counter {
    GB_COUNTER_OOM_KILLS,
    GB_COUNTER_MEMORY_BYTES,
    GB_COUNTER_CPU_US,
    GB_COUNTERS,
} gb_counter;

typedef struct gb_counter_format {
    char key[16]; /* that starts the line to read; empty for the first line */
    uint64_t divisor;
} gb_counter_format;

bool gb_counter_read(int file, const gb_counter_format *format, uint64_t *value);

#endif
