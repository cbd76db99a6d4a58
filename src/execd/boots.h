/* The queue for booting. A boot keeps the processors and several of the kernel's locks busy, so
 * many at once delay every running command, and finish no sooner than a few at a time. Both
 * functions that take a part of the fleet need its mutex. */
#ifndef GB_EXECD_BOOTS_H
#define GB_EXECD_BOOTS_H

#include "execd/table.h"

/* sandbox.max_boots, or its default on this host. */
uint64_t gb_boots_count_slots(const gb_sandbox_config *config);

/* Gives each free slot to the tenant with the fewest boots under way. A tenant with none needs no
 * slot, and that boot alone has the usual weight, so a lone start is never held back. */
void gb_boots_dispatch(gb_fleet *fleet);

/* Passes on the environment's slot, if it has one. */
void gb_boots_finish(gb_environment *environment);

#endif
