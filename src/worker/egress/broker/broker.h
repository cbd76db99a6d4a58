/* The broker answers a sandbox's requests to a few hosts, by making them itself. So it can add a
 * credential that the sandbox never sees, or ask a mirror that the sandbox cannot reach.
 *
 *   grant.h       what it may do for one command or process
 *   connection.h  one connection from the sandbox: its TLS and its HTTP
 *   request.h     one request: whether it passes, where it goes and what is recorded
 *   transfer.h    the same request on its way out, and body.h for its reply's body
 *
 * This part accepts the connections from a keeper, and keeps the limits. Safe with threads. */
#ifndef GB_WORKER_EGRESS_BROKER_BROKER_H
#define GB_WORKER_EGRESS_BROKER_BROKER_H

#include "worker/egress/broker/grant.h"

typedef struct gb_broker gb_broker;
typedef struct gb_broker_listener gb_broker_listener;

gb_broker *gb_broker_open(gb_db *db, gb_metrics *metrics, struct gb_boundary *boundary);

/* Ends every connection. Free the listeners first. */
void gb_broker_close(gb_broker *broker);

/* Accepts the connections of a command's `grant`, which must outlive the listener, or if that is
 * NULL those of the sandbox's processes. */
bool gb_broker_listen(gb_broker *broker, gb_execution *port, const gb_handle *sandbox,
                      const gb_broker_grant *grant, gb_broker_listener **listener, gb_error *err);

/* A command's connections end with its listener, and their records are then complete. Those of
 * processes go on until the keeper closes them. */
void gb_broker_listener_free(gb_broker_listener *listener);

#endif
