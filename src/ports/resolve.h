/* The half of containment that needs a filesystem, for every adapter of the workspace port. It
 * trusts no link's target. */
#ifndef GB_PORTS_RESOLVE_H
#define GB_PORTS_RESOLVE_H

#include <glovebox/workspace.h>

/* The longest path relative to the root. */
#define GB_RELATIVE_MAX (GB_PATH_SIZE - sizeof GB_WORKSPACE_ROOT "/")

typedef struct gb_links {
    const void *context;
    /* Gives the target of the link at `path`, or "" if something else or nothing is there. No
     * earlier component of `path` was a link. */
    bool (*read)(const void *context, const char *path, char target[GB_PATH_SIZE], gb_error *err);
} gb_links;

/* Turns a checked path into one without links, relative to the root. It need not exist. Without
 * `follow_last`, the last component stands for itself even if it is a link. */
bool gb_resolve(const gb_links *links, const char *path, bool follow_last,
                char resolved[GB_PATH_SIZE], gb_error *err);

#endif
