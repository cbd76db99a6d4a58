/* What the executor gives a virtual machine, and where the guest finds it. The guest is the /init
 * of an initramfs. A flat image is the first disk, and the channel the first port after the
 * console. */
#ifndef GB_WIRE_MACHINE_H
#define GB_WIRE_MACHINE_H

#define GB_MACHINE_ARGUMENT "--machine" /* the guest's last */
#define GB_MACHINE_MODULES "modules"    /* a directory of files to load, in the order of names */
#define GB_MACHINE_SHARE "volume"       /* the virtio-fs tag; it holds the workspace and tmp */
#define GB_MACHINE_IMAGE "image"        /* in that share, for a layered image */

#endif
