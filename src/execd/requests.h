/* The requests that the executor takes, and from whom: root and the worker's user. */
#ifndef GB_EXECD_REQUESTS_H
#define GB_EXECD_REQUESTS_H

#include "execd/fleet.h"

typedef struct gb_desk {
    gb_fleet *fleet;
    int images; /* the directory */
    uid_t worker;
    int64_t vouch_ms;
    pthread_mutex_t mutex;
    pthread_cond_t emptied;
    size_t serving;
} gb_desk;

/* Serves a connection on a thread of its own, and closes it. */
void gb_desk_take(gb_desk *desk, int connection);

/* Waits for those threads to finish. */
void gb_desk_await_empty(gb_desk *desk);

#endif
