/* One call's egress grant: the keeper's side of the proxy. A proxy that dies or misbehaves takes
 * its tunnels with it, and the next connection gets a new one. */
#ifndef GB_KEEPER_GRANT_H
#define GB_KEEPER_GRANT_H

#include "wire/link.h"

#include <glovebox/egress.h>

typedef struct gb_open_grant {
    gb_destination_list destinations; /* none means no proxy at all */
    int *proxy;                       /* the control socket, which outlasts the call, or -1 */
    gb_link *client;                  /* gets the decisions */
    bool told;                        /* the proxy knows the destinations */
    int starts;
} gb_open_grant;

/* Hands the proxy a connection, which the caller still closes. */
bool gb_grant_connect(gb_open_grant *grant, int connection);

struct pollfd gb_grant_watch(const gb_open_grant *grant);
void gb_grant_serve(gb_open_grant *grant);

/* Ends every tunnel and passes on the last decisions. */
void gb_grant_close(gb_open_grant *grant);

#endif
