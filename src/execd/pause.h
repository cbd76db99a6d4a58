/* Holding a sandbox still. Its keeper goes first, so that no timeout runs meanwhile: it asks to be
 * paused, and root puts off the answer. Only the sandbox's own thread calls these. */
#ifndef GB_EXECD_PAUSE_H
#define GB_EXECD_PAUSE_H

#include "execd/sandbox.h"

/* Waits for the keeper, whose last request is then in `paused`. With a `table` other than -1, the
 * keeper also stills the guest, and writes its processes there. */
bool gb_sandbox_pause(gb_sandbox *sandbox, int table, gb_error *err);

/* Freezes a paused sandbox, and waits until nothing in it runs. */
bool gb_sandbox_stop(gb_sandbox *sandbox, gb_error *err);

/* Undoes both, and the mechanism's `save`, as far as they were done. */
void gb_sandbox_go_on(gb_sandbox *sandbox);

#endif
