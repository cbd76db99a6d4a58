/* Threads that nobody joins, for connections and lookups. */
#ifndef GB_EGRESS_THREAD_H
#define GB_EGRESS_THREAD_H

#include <stdbool.h>

/* The thread takes no signal, since the process may be a user's. */
bool gb_start_detached(void *(*run)(void *), void *argument);

#endif
