/* The connections that are open under one rule: a sandbox's grant, or a transport. One thread
 * drives it. */
#ifndef GB_EGRESS_GATEWAY_H
#define GB_EGRESS_GATEWAY_H

#include "egress/session.h"

typedef struct gb_gateway gb_gateway;

/* `terms.closing` is the gateway's to set. The rule's list and the resolver must outlive it.
 * `terms.report` is called by one thread at a time. Past `attempts_max` connections, one refusal
 * is reported and the rest are not, which bounds what a client can write to the log. */
bool gb_gateway_new(gb_session_terms terms, uint64_t attempts_max, gb_gateway **gateway,
                    gb_error *err);

/* Takes a client's socket, and serves it in the background. */
void gb_gateway_accept(gb_gateway *gateway, int client);

/* Starts the count of attempts again. */
void gb_gateway_renew(gb_gateway *gateway);

/* Ends every connection, and returns after the last report. */
void gb_gateway_free(gb_gateway *gateway);

#endif
