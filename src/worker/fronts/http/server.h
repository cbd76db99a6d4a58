/* The HTTP server: a thread for each connection, and a watchdog that closes those that dawdle. */
#ifndef GB_WORKER_FRONTS_HTTP_SERVER_H
#define GB_WORKER_FRONTS_HTTP_SERVER_H

#include "worker/fronts/http/listeners.h"
#include "worker/worker.h"

typedef struct gb_http_server gb_http_server;

/* `listeners` must outlive the server. */
bool gb_http_server_start(gb_worker *worker, const gb_listeners *listeners, gb_http_server **server,
                          gb_error *err);

/* Returns once no request is in flight, or at the deadline. */
void gb_http_server_wait_idle(gb_http_server *server, int64_t deadline);

/* Closes every connection, and waits for its thread. */
void gb_http_server_free(gb_http_server *server);
GB_DEFINE_AUTO(gb_http_server)

#endif
