/* System calls on a directory tree that somebody else may be rearranging. None of them follows a
 * link or crosses a mount, so no race can lead out of the tree. */
#ifndef GB_WORKSPACE_BENEATH_H
#define GB_WORKSPACE_BENEATH_H

#include "ports/resolve.h"
#include "ports/rules.h"

#include <sys/stat.h>

/* Opens a path without links; "" is `root` itself. It never blocks on a FIFO. Sets errno. */
int gb_open_beneath(int root, const char *path, int flags);

/* gb_resolve over the links under `root`. */
bool gb_resolve_beneath(int root, const char *path, bool follow_last, char resolved[GB_PATH_SIZE],
                        gb_error *err);

/* Resolves and opens for reading what must be a regular file or a directory. */
bool gb_open_kind(int root, const char *path, gb_entry_kind kind, char resolved[GB_PATH_SIZE],
                  int *fd, struct stat *status, gb_error *err);

/* Opens a directory, and first makes whatever is missing of it with mode 0755. Sets errno. */
int gb_make_beneath(int root, const char *path);

/* Visits each name but "." and "..", until `visit` returns false. Fails only with errno. */
bool gb_each_name(int directory, bool (*visit)(void *context, const char *name), void *context);

gb_entry_kind gb_kind_of(const struct stat *status);

/* Whether errno says that the path no longer leads to what it did. */
bool gb_is_gone(void);

/* Fails with what errno means for the user of `path`. */
void gb_file_error(gb_error *err, const char *path);
#define GB_FAIL_FILE(err, path) (gb_file_error(err, path), gb_false())

/* Gives a new entry of `directory`, or with an empty name that itself, to the owner of `parent`.
 * Only a sandbox with root has more than one owner. Sets errno. */
bool gb_give_to_owner(int parent, int directory, const char *name);

#endif
