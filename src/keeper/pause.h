/* The keeper's part in a snapshot, and in the grace of a sandbox that has lost its worker. */
#ifndef GB_KEEPER_PAUSE_H
#define GB_KEEPER_PAUSE_H

#include "keeper/keeper.h"

/* Stops the loop until the executor lets it go on, and then makes up the time to every process.
 * With a `table` other than -1 it first stills the guest, and writes the processes there. */
void gb_keeper_pause(gb_keeper *keeper, int table);

/* Before the first boot on a snapshot's files: takes them as already reported, and then the
 * processes that the executor sends, if any. */
bool gb_keeper_take_restored(gb_keeper *keeper, gb_error *err);

#endif
