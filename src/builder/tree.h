/* Looking into the hostile tree "root" of the scratch directory, which nothing else changes. */
#ifndef GB_BUILDER_TREE_H
#define GB_BUILDER_TREE_H

#include <glovebox/error.h>

/* What a sandbox covers with a mount of its own. Ends in NULL. */
extern const char *const gb_mount_points[];

/* Takes away setuid and setgid bits, devices, pipes and sockets, and lets anyone read the rest. */
bool gb_tree_disarm(gb_error *err);

/* Opens a path as a sandbox would see it: no link or ".." leads out of the tree. Sets errno. */
int gb_tree_open(const char *path, int flags);

/* Where such a path to a directory leads, with no link left in it, for free(). Else NULL. */
char *gb_tree_resolve(const char *path);

/* Whether a resolved path is a mount point, or lies in one. */
bool gb_tree_is_covered(const char *resolved);

#endif
