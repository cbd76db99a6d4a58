/* The writable root of a sandbox with root: the image beneath an upper directory on its volume. It
 * is mounted once, for the sandbox's whole life, so that a reboot needs no room on the volume. */
#ifndef GB_EXECD_ROOT_H
#define GB_EXECD_ROOT_H

#include "execd/sandbox.h"

/* Sets `root_mount`, once the volume is made. */
bool gb_root_create(gb_sandbox *sandbox, gb_error *err);

/* A mount of it for a runtime that is about to boot. Nothing may be running on it. */
bool gb_root_mount(const gb_sandbox *sandbox, int *mount, gb_error *err);

#endif
