#include "ports/fake/store.h"

#include "base/digest.h"
#include "ports/resolve.h"
#include "ports/rules.h"

#include <string.h>

/* Where a write lands, and what is there now. */
typedef struct place {
    char path[GB_PATH_SIZE];
    const gb_stored *old;
} place;

static size_t position_of(const gb_store *store, const char *path)
{
    size_t at = 0;
    for (size_t left = store->count; left > 0;) {
        size_t half = left / 2;
        bool after = strcmp(store->items[at + half]->path, path) < 0;
        at += after ? half + 1 : 0;
        left = after ? left - half - 1 : half;
    }
    return at;
}

static const gb_stored *look_up(const gb_store *store, const char *path)
{
    static const gb_stored root = {(char *)"", GB_ENTRY_DIRECTORY, .info.mode = 0755};
    if (!*path)
        return &root;
    size_t at = position_of(store, path);
    return at < store->count && strcmp(store->items[at]->path, path) == 0 ? store->items[at] : NULL;
}

static bool read_link(const void *store, const char *path, char target[GB_PATH_SIZE], gb_error *err)
{
    (void)err;
    const gb_stored *item = look_up(store, path);
    gb_set_string(target, GB_PATH_SIZE, item && item->kind == GB_ENTRY_SYMLINK ? item->data : "");
    return true;
}

bool gb_store_resolve(const gb_store *store, const char *path, char resolved[GB_PATH_SIZE],
                      gb_error *err)
{
    return gb_resolve(&(gb_links){store, read_link}, path, true, resolved, err);
}

/* Whether the nearest thing above `path` is no directory. */
static bool is_under_file(const gb_store *store, const char *path)
{
    GB_AUTO_FREE char *above = gb_copy_string(path);
    for (char *slash; (slash = strrchr(above, '/'));) {
        *slash = '\0';
        const gb_stored *parent = look_up(store, above);
        if (parent)
            return parent->kind != GB_ENTRY_DIRECTORY;
    }
    return false;
}

bool gb_store_find(const gb_store *store, const char *path, gb_entry_kind kind,
                   const gb_stored **found, gb_error *err)
{
    char resolved[GB_PATH_SIZE];
    if (!gb_store_resolve(store, path, resolved, err))
        return false;
    *found = look_up(store, resolved);
    if (!*found && is_under_file(store, resolved))
        return gb_fail_parent(path, kind, err);
    if (!*found)
        return GB_FAIL_PATH(err, GB_NOT_FOUND, path, GB_FAULT_MISSING);
    return gb_check_kind(path, (*found)->kind, kind, err);
}

static bool find_place(const gb_store *store, const char *path, gb_entry_kind kind, uint64_t size,
                       place *at, gb_error *err)
{
    if (!gb_resolve(&(gb_links){store, read_link}, path, kind != GB_ENTRY_SYMLINK, at->path, err))
        return false;
    at->old = look_up(store, at->path);
    if (at->old && !gb_check_replaceable(path, at->old->kind, kind, err))
        return false;
    if (is_under_file(store, at->path))
        return GB_FAIL_PATH(err, GB_TOOL_VALIDATION, path, GB_FAULT_PARENT);
    size_t added = at->old ? 0 : 1;
    for (const char *slash = at->path; (slash = strchr(slash, '/')); slash++) {
        GB_AUTO_FREE char *above = gb_copy_bytes(at->path, (size_t)(slash - at->path));
        added += look_up(store, above) ? 0 : 1;
    }
    /* As on a real volume, the old bytes go only once the new are in. */
    if (size > store->limits.workspace_bytes - store->bytes ||
        store->count + added > store->limits.inodes_max)
        return GB_FAIL_PATH(err, GB_QUOTA_EXCEEDED, path, GB_FAULT_FULL);
    return true;
}

bool gb_store_admits(const gb_store *store, const char *path, gb_entry_kind kind, uint64_t size,
                     gb_error *err)
{
    place at;
    return find_place(store, path, kind, size, &at, err);
}

/* The item at the first `length` bytes of `path`. A new one is a directory. */
static gb_stored *claim(gb_store *store, const char *path, size_t length)
{
    GB_AUTO_FREE char *own = gb_copy_bytes(path, length);
    size_t at = position_of(store, own);
    if (!look_up(store, own)) {
        store->items = gb_resize(store->items, store->count + 1, sizeof(gb_stored *));
        memmove(store->items + at + 1, store->items + at,
                (store->count++ - at) * sizeof(gb_stored *));
        store->items[at] = gb_alloc(sizeof(gb_stored));
        *store->items[at] = (gb_stored){GB_TAKE(own), GB_ENTRY_DIRECTORY, .info.mode = 0755};
    }
    return store->items[at];
}

bool gb_store_write(gb_store *store, const char *path, const gb_write_options *options,
                    const void *data, size_t size, gb_file_info *info, gb_error *err)
{
    place at;
    if (!gb_check_written(options->kind, data, size, true, err) ||
        !find_place(store, path, options->kind, size, &at, err))
        return false;
    bool same_kind = at.old && at.old->kind == options->kind;
    *info = (gb_file_info){
        .size_bytes = size,
        .provenance = options->provenance,
        .mode = gb_written_mode(options, same_kind ? &at.old->info.mode : NULL),
        .created = !at.old,
    };
    gb_sha256(data, size, info->sha256);
    if (!*at.path)
        return true;
    for (const char *slash = at.path; (slash = strchr(slash, '/')); slash++)
        claim(store, at.path, (size_t)(slash - at.path));
    gb_stored *item = claim(store, at.path, strlen(at.path));
    store->bytes = store->bytes - item->info.size_bytes + size;
    free(item->data);
    *item = (gb_stored){item->path, options->kind, gb_copy_bytes(data, size), *info};
    item->info.created = false;
    return true;
}

const char *gb_path_under(const char *path, const char *directory)
{
    size_t length = strlen(directory);
    if (length == 0)
        return path;
    return strncmp(path, directory, length) == 0 && path[length] == '/' ? path + length + 1 : NULL;
}

static void remove_tree(gb_store *store, const char *path)
{
    size_t kept = 0;
    for (size_t i = 0; i < store->count; i++) {
        gb_stored *item = store->items[i];
        if (strcmp(item->path, path) != 0 && !gb_path_under(item->path, path)) {
            store->items[kept++] = item;
            continue;
        }
        store->bytes -= item->info.size_bytes;
        free(item->path);
        free(item->data);
        free(item);
    }
    store->count = kept;
}

bool gb_store_remove(gb_store *store, const char *path, gb_error *err)
{
    char resolved[GB_PATH_SIZE];
    if (!gb_resolve(&(gb_links){store, read_link}, path, false, resolved, err))
        return false;
    remove_tree(store, resolved);
    return true;
}

void gb_store_release(gb_store *store)
{
    remove_tree(store, "");
    free(GB_TAKE(store->items));
}
