/* Threads that nobody joins, for connections and lookups. */
#ifndef GB_EGRESS_THREAD_H
#define GB_EGRESS_THREAD_H

#include <pthread.h>
#include <stdbool.h>

/* A few threads that have finished, and wait for more work. They never end, so a crew must last as
 * long as its process. */
typedef struct gb_crew {
    pthread_mutex_t mutex;
    struct gb_hand *idle;
    size_t idle_count;
} gb_crew;

/* `crew` may be NULL. The thread takes no signal, since the process may be a user's. */
bool gb_start_detached(gb_crew *crew, void (*run)(void *), void *argument);

#endif
