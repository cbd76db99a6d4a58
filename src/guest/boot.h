/* In a virtual machine nothing runs before the guest, so it does for itself what a container's
 * runtime would have done. It trusts the initramfs, and runs nothing from the image. */
#ifndef GB_GUEST_BOOT_H
#define GB_GUEST_BOOT_H

#include "guest/machine.h"

/* Leaves the image as the root, and the channel as standard input. */
bool gb_guest_boot(gb_machine *machine, gb_error *err);

#endif
