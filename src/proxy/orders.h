/* The work of glovebox-proxy: it follows its keeper's orders, as egress/control.h defines them.
 * The process is unprivileged, filtered, and holds no workspace and none of a tenant's secrets. */
#ifndef GB_PROXY_ORDERS_H
#define GB_PROXY_ORDERS_H

#include "egress/upstream.h"

/* Returns true when the keeper has gone. */
bool gb_proxy_follow_orders(int control, const gb_egress_policy *policy,
                            const gb_upstream *upstream, gb_error *err);

#endif
