/* Doing a number of slow things side by side. */
#ifndef GB_WORKER_COMMON_PARALLEL_H
#define GB_WORKER_COMMON_PARALLEL_H

#include <stddef.h>

/* Calls `act` once for each index below `count`, on up to `threads` threads, the caller's among
 * them. It returns when all are done. */
void gb_in_parallel(size_t count, size_t threads, void (*act)(void *context, size_t index),
                    void *context);

#endif
