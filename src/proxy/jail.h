/* The proxy's view of the host's files. */
#ifndef GB_PROXY_JAIL_H
#define GB_PROXY_JAIL_H

#include <glovebox/error.h>

/* Moves into a read-only root that holds only the resolver's settings. It needs root. Names are
 * then looked up in the hosts file and in DNS, since no other module of the system can load. */
bool gb_proxy_enter_jail(gb_error *err);

#endif
