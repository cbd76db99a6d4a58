/* The worker's side of wire/ingress.h. It connects whoever knows a URL's label to that port, and
 * reads none of the bytes. This is no call: it keeps no lease, and makes no sandbox. */
#ifndef GB_WORKER_FRONTS_INGRESS_SERVER_H
#define GB_WORKER_FRONTS_INGRESS_SERVER_H

#include "config/daemon.h"
#include "worker/worker.h"

typedef struct gb_ingress_server gb_ingress_server;

/* Opens the socket while the worker is still root. It leaves -1 if the ingress is off. */
bool gb_ingress_listen(const gb_daemon *daemon, int *listener, gb_error *err);

/* `listener` must outlive the server. */
bool gb_ingress_server_start(gb_worker *worker, int listener, gb_ingress_server **server,
                             gb_error *err);

/* Closes every connection, and waits for its thread. */
void gb_ingress_server_free(gb_ingress_server *server);
GB_DEFINE_AUTO(gb_ingress_server)

#endif
