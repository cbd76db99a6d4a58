/* Keeps a few sandboxes of the default image and limits booted, one at a time. */
#ifndef GB_EXECD_POOL_H
#define GB_EXECD_POOL_H

#include "execd/table.h"

/* The pool's thread, which runs until the fleet, its argument, stops. It takes the mutex itself. */
void *gb_pool_keep(void *argument);

/* The oldest unclaimed environment that suits `spec`, or any for NULL. NULL if there is none. */
gb_environment *gb_pool_find(gb_fleet *fleet, const gb_spec *spec);

/* Ends unclaimed environments whose image is no longer the default. */
void gb_pool_drop_outdated(gb_fleet *fleet);

#endif
