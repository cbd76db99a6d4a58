/* For a virtual machine, whose runtime, unlike runsc, does not give up root by itself. It runs in
 * the anchor's child, which is still root. */
#ifndef GB_ANCHOR_JAIL_H
#define GB_ANCHOR_JAIL_H

#include <glovebox/error.h>
#include <sys/types.h>

/* `command` is the file server's argv, ";" and the runtime's.
 *
 * The file server starts in a user namespace with `id_map`, and finds a listening socket on
 * descriptor 3. This process then moves into `root`, becomes the host id that is the namespace's
 * root, and runs the runtime with a connection to that socket on descriptor 3, and a copy of
 * standard error on 4. It returns only after a failure. */
bool gb_jail_run(const char *root, const char *id_map, char **command, gb_error *err);

#endif
