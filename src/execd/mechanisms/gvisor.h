/* What booting gVisor shares with saving and loading its memory. */
#ifndef GB_EXECD_MECHANISMS_GVISOR_H
#define GB_EXECD_MECHANISMS_GVISOR_H

#include "execd/sandbox.h"

/* The bundle is a private tmpfs, which covers this directory in the anchor's view. */
#define GB_GVISOR_STAGE "/run"
#define GB_GVISOR_STATE GB_GVISOR_STAGE "/state"
#define GB_GVISOR_SCRATCH "scratch" /* a directory of the bundle */
#define GB_GVISOR_TIMEOUT_MS 10000

/* Starts a command line with runsc's path and the flags that every call of it has. */
bool gb_gvisor_command(gb_strings *command, gb_error *err);

/* Adds what makes a kernel that waits for saved memory, in place of one that runs the guest. */
bool gb_gvisor_add_create(gb_strings *command, gb_error *err);

extern const gb_memory_methods gb_gvisor_memory;

#endif
