/* Admitting a spec, and handing out a sandbox for it: from the pool, or newly booted. */
#ifndef GB_EXECD_PROVISION_H
#define GB_EXECD_PROVISION_H

#include "execd/table.h"

/* It takes the fleet's mutex itself. `restore` may be NULL; else what it holds may be taken. */
bool gb_fleet_provision(gb_fleet *fleet, const gb_spec *spec, gb_restore *restore,
                        gb_handle *handle, gb_error *err);

/* Whether some tenant could now have a sandbox of the default limits. Needs the mutex. */
bool gb_fleet_has_room(const gb_fleet *fleet);

#endif
