/* How tenants share the host's three budgets: places, and the memory and disk that it may promise.
 *
 * A sandbox is never taken away to make room, since its files would go with it. So a tenant must
 * leave some memory and disk unpromised, in proportion to what it holds. And one that is refused
 * gets a turn: the room that comes free is kept for it, for as long as it goes on asking.
 *
 * All of this needs the fleet's mutex. `supplies` gives the host's totals. */
#ifndef GB_EXECD_SHARES_H
#define GB_EXECD_SHARES_H

#include "execd/headroom.h"

/* Whether the tenant could have another sandbox now. GB_EXECUTION_UNAVAILABLE names the limit, and
 * GB_EXECUTION_REJECTED is for limits that an empty host would refuse too. A NULL tenant holds
 * nothing, and its turn has come. */
bool gb_shares_check(const gb_fleet *fleet, const gb_supply supplies[GB_RESOURCES],
                     const char *tenant, const gb_limits *limits, gb_error *err);

/* Gives a tenant that was refused the last turn, or keeps the one that it has. */
void gb_shares_wait(gb_fleet *fleet, const char *tenant, const gb_limits *limits);

/* The tenant has had its turn. */
void gb_shares_served(gb_fleet *fleet, const char *tenant);

#endif
