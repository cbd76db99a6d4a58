/* Stacking mounts with overlayfs, out of the host's view. Before Linux 6.15 a mount can be stacked
 * or copied only while it is attached in the caller's namespace, so each function here works in a
 * thread that has a namespace of its own. */
#ifndef GB_EXECD_OVERLAY_H
#define GB_EXECD_OVERLAY_H

#include <glovebox/error.h>

/* An empty tmpfs, not yet attached anywhere. Sets errno. */
int gb_mount_new_tmpfs(void);

/* Stacks mounts that are attached nowhere, the top one first, and uses them up. With a `volume`
 * other than -1, which is such a mount too, the stack is writable and its changes go there.
 * Without one, there must be two layers or more. The new mount is attached nowhere. */
bool gb_overlay_mount(const int *layers, size_t count, int volume, int *mount, gb_error *err);

/* Attaches a mount in a namespace that only `holder` keeps alive, so that it can be copied. */
bool gb_mount_hold(int mount, int *holder, gb_error *err);
bool gb_mount_copy(int mount, int holder, int *copy, gb_error *err);

#endif
