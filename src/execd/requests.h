/* The requests that the executor takes, and from whom: root and the worker's user. */
#ifndef GB_EXECD_REQUESTS_H
#define GB_EXECD_REQUESTS_H

#include "execd/fleet.h"

typedef struct gb_server {
    gb_fleet *fleet;
    int images; /* the directory */
    uid_t worker;
    int64_t vouch_ms;
    pthread_mutex_t mutex;
    pthread_cond_t idle;
    size_t serving;
} gb_server;

/* Serves a connection on a thread of its own, and closes it. */
void gb_server_take(gb_server *server, int connection);

/* Waits for those threads to finish. */
void gb_server_await_idle(gb_server *server);

#endif
