/* Looking into the hostile tree "root" of the scratch directory, which nothing else changes. */
#ifndef GB_BUILDER_TREE_H
#define GB_BUILDER_TREE_H

#include <glovebox/error.h>

/* What a sandbox covers with a mount of its own. Ends in NULL. */
extern const char *const gb_mount_points[];

/* The start of the command that turns a tree into an EROFS file. gVisor maps a file straight from
 * the image, which takes whole, uncompressed blocks. Extended attributes are left out, and file
 * capabilities with them. */
#define GB_MKFS_EROFS "mkfs.erofs", "--quiet", "-x-1", "-Enoinline_data"

/* Takes away setuid and setgid bits, and lets anyone read everything. */
bool gb_tree_disarm(gb_error *err);

/* Opens a path as a sandbox would see it: no link or ".." leads out of the tree. Sets errno. */
int gb_tree_open(const char *path, int flags);

/* The same for a directory, which is made, with its parents, in place of whatever is in the way. */
int gb_tree_make_directory(const char *path);

/* A path's directory and its last name, which may be one that gb_tree_is_name refuses. */
typedef struct gb_tree_path {
    char *parent, *name;
} gb_tree_path;

gb_tree_path gb_tree_split(const char *path);
void gb_tree_path_release(gb_tree_path *path);

/* False for "", "." and "..". */
bool gb_tree_is_name(const char *name);

/* Moves whatever has a name out of the tree, if anything does. Sets errno. */
bool gb_tree_discard(int parent, const char *name);

/* Where such a path to a directory leads, with no link left in it, for free(). Else NULL. */
char *gb_tree_resolve(const char *path);

/* Whether a resolved path is a mount point, or lies in one. */
bool gb_tree_is_covered(const char *resolved);

#endif
