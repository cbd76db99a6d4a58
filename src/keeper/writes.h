/* Has the guest take the last steps of each workspace write, while it has processes that might be
 * watching. A write's thread gets its stream from a session of the loop that is there for that. */
#ifndef GB_KEEPER_WRITES_H
#define GB_KEEPER_WRITES_H

#include "keeper/keeper.h"

/* Once, before any client is let in. Sets errno. */
bool gb_writes_through_guest(gb_keeper *keeper);

#endif
