/* One connection from a sandbox to the broker. It starts as one to a proxy would. The broker then
 * ends its TLS with a certificate for the host that it named, and libmicrohttpd reads its requests.
 * Nothing on it is trusted, and neither is the keeper that passed it on. */
#ifndef GB_WORKER_EGRESS_BROKER_CONNECTION_H
#define GB_WORKER_EGRESS_BROKER_CONNECTION_H

#include "wire/link.h"
#include "worker/egress/broker/request.h"

/* Returns when the connection is over, or once `ending` has fired. */
void gb_broker_serve(const gb_broker_context *context, gb_link *link, const gb_cancel *ending);

/* Says that too many are open, without reading or waiting. */
void gb_broker_turn_away(const gb_broker_context *context, gb_link *link);

#endif
