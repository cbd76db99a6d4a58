/* gVisor starts the guest from a descriptor of the host's, and cannot save a kernel that maps one.
 * Few sandboxes are ever saved, so the guest lets go of that file only when it has to. */
#ifndef GB_GUEST_RELOCATE_H
#define GB_GUEST_RELOCATE_H

#include <stdbool.h>

/* Puts copies in the sandbox's memory in the place of this program's mappings. It is for before a
 * snapshot, and before a fork that may live to see one. It can be tried again after a failure. */
bool gb_guest_relocate(void);

#endif
