/* The keeper's processes as they go into a snapshot of memory, and come out of it: their ids, their
 * kept output and where their streams stand. No grant, bridge or client is among it. What is read
 * comes from a snapshot, and is not trusted. Its form is part of GB_CHANNEL_VERSION. */
#ifndef GB_KEEPER_SAVED_H
#define GB_KEEPER_SAVED_H

#include "keeper/supervisor.h"

/* The guest must be paused. */
bool gb_saved_write(const gb_supervisor *supervisor, int file);

/* Fills an empty table, and queues the first frames for the guest, which must be booting. Commands
 * have no client any more, so they are killed. */
bool gb_saved_read(gb_supervisor *supervisor, int file, gb_error *err);

#endif
