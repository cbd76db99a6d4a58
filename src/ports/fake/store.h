/* The fake's model of one workspace: a sorted array of paths. Its user does the locking. */
#ifndef GB_PORTS_FAKE_STORE_H
#define GB_PORTS_FAKE_STORE_H

#include <glovebox/workspace.h>

typedef struct gb_stored {
    char *path;
    gb_entry_kind kind;
    char *data; /* a file's bytes or a link's target, and a NUL */
    gb_file_info info;
} gb_stored;

typedef struct gb_store {
    gb_stored **items; /* in byte order of path */
    size_t count;
    uint64_t bytes;
    gb_limits limits;
} gb_store;

/* All paths are checked, and "" is the root. */
bool gb_store_resolve(const gb_store *store, const char *path, char resolved[GB_PATH_SIZE],
                      gb_error *err);

/* Follows links to what must be of the given kind. */
bool gb_store_find(const gb_store *store, const char *path, gb_entry_kind kind,
                   const gb_stored **found, gb_error *err);

/* Whether a write of this kind and size could succeed now. */
bool gb_store_admits(const gb_store *store, const char *path, gb_entry_kind kind, uint64_t size,
                     gb_error *err);
bool gb_store_write(gb_store *store, const char *path, const gb_write_options *options,
                    const void *data, size_t size, gb_file_info *info, gb_error *err);

/* Removes whatever is there, with all under it. */
bool gb_store_remove(gb_store *store, const char *path, gb_error *err);

/* What follows "directory/" in `path`, or NULL if it is not under that directory. */
const char *gb_path_under(const char *path, const char *directory);

void gb_store_release(gb_store *store);

#endif
