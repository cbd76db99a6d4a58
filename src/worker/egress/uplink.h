/* How the worker's own requests leave this host: the resolver, the upstream proxy, and the
 * authorities to trust. SIGHUP replaces the last two. Safe with threads.
 *
 *   reason = gb_uplink_connect(uplink, rule, host, port, cancel, &decision, &socket);
 *   ... store the decision, and stop unless the reason is GB_REASON_ALLOWED ...
 *   gb_uplink_prepare(uplink, handle, &socket); */
#ifndef GB_WORKER_EGRESS_UPLINK_H
#define GB_WORKER_EGRESS_UPLINK_H

#include "config/sections/uplink.h"
#include "egress/decide.h"

#include <curl/curl.h>

typedef struct gb_uplink gb_uplink;

/* It goes out directly and trusts the system's authorities, until it is loaded. */
gb_uplink *gb_uplink_new(void);
void gb_uplink_free(gb_uplink *uplink);

/* Reads the files that `config` names, and logs its warning. A failure changes nothing. */
bool gb_uplink_load(gb_uplink *uplink, const gb_uplink_config *config, gb_error *err);

/* gb_egress_decide, by way of the upstream proxy if there is one. */
gb_reason gb_uplink_connect(gb_uplink *uplink, gb_rule rule, const char *host, uint16_t port,
                            const gb_cancel *cancel, gb_egress_decision *decision, int *socket);

/* Makes `handle` speak HTTP or verified HTTPS over `*socket` and nothing else: it looks up no name,
 * uses no proxy and follows no redirect. It takes the socket when it needs a connection, and fails
 * if it needs one while that is -1. `socket` must outlive the handle. */
bool gb_uplink_prepare(gb_uplink *uplink, CURL *handle, int *socket);

/* Only the authorities, for a handle that connects by itself to a URL of the operator's. */
bool gb_uplink_trust(gb_uplink *uplink, CURL *handle);

/* The certificates of egress.ca_file as PEM, and nothing else that it holds. For free(); empty if
 * the key is unset. */
char *gb_uplink_company_authorities(gb_uplink *uplink);

#endif
