/* Handing the writable root of a sandbox with root to a runtime, whatever the last one left. */
#ifndef GB_EXECD_ROOT_H
#define GB_EXECD_ROOT_H

#include "execd/sandbox.h"

/* A new mount of it, with the mount points that a boot needs. Nothing may be running on it. */
bool gb_root_mount(const gb_sandbox *sandbox, int *mount, gb_error *err);

#endif
