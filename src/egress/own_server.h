/* A server that the operator's configuration names, such as a mirror. Unlike a destination it may
 * have a private address, or be given as an address. */
#ifndef GB_EGRESS_OWN_SERVER_H
#define GB_EGRESS_OWN_SERVER_H

#include "egress/dial.h"
#include "egress/resolver.h"

#include <glovebox/egress.h>

/* Looks the server up, and puts its first address or the one that is refused in `decision`. A
 * loopback or link-local one is GB_REASON_PRIVATE_ADDRESS. */
gb_reason gb_own_server_find(gb_resolver *resolver, const char *host, uint16_t port,
                             const gb_cancel *cancel, gb_egress_decision *decision,
                             gb_route *route);

#endif
