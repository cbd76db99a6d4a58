/* gVisor starts the guest from a descriptor of the host's, and cannot save a kernel that maps one.
 */
#ifndef GB_GUEST_RELOCATE_H
#define GB_GUEST_RELOCATE_H

#include <glovebox/error.h>

/* Starts this program again from a copy in the sandbox's memory, and returns true in that copy. */
bool gb_guest_relocate(char **argv, gb_error *err);

#endif
