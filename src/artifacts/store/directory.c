/* The filesystem store. The key tenant/01/ID lies at tenant/01/XX/ID, where XX is the end of the
 * id: every UUIDv7 of this era starts alike, so the key's own shard spreads nothing. An object is
 * written as ID.partial, and renamed once it is on the disk. */
#include "artifacts/store/adapter.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/strings.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PARTIAL ".partial"
#define FLUSH_BYTES (8 << 20)
#define CACHED_BYTES (32 << 20) /* of an object that is being written */
#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

typedef struct directory_store {
    gb_artifact_store base;
    int root;
} directory_store;

typedef struct file_sink {
    gb_object_sink base;
    int root, file;
    char *path, *partial;
    off_t size, flushed;
    bool committed;
} file_sink;

static int root_of(gb_artifact_store *store)
{
    return ((directory_store *)store)->root;
}

static bool fail(const char *action, gb_error *err)
{
    if (errno == ENOSPC || errno == EDQUOT)
        return GB_FAIL(err, GB_QUOTA_EXCEEDED,
                       "the artifact store's disk is full: delete artifacts, or free some space");
    return GB_FAIL_ERRNO(err, GB_STORE_UNAVAILABLE, "cannot %s the artifact store", action);
}

static char *path_of(const gb_storage_key *key, const char *suffix)
{
    const char *id = strrchr(key->text, '/') + 1;
    return gb_format("%.*s%s/%s%s", (int)(id - key->text), key->text, id + strlen(id) - 2, id,
                     suffix);
}

static bool make_directory(int root, const char *path)
{
    return mkdirat(root, path, 0700) == 0 || errno == EEXIST;
}

static bool sync_directory(int root, const char *path)
{
    GB_AUTO_CLOSE int directory = openat(root, path, DIRECTORY_FLAGS);
    return directory >= 0 && fsync(directory) == 0;
}

static bool for_each_parent(int root, const char *path, bool (*act)(int root, const char *path))
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        GB_AUTO_FREE char *parent = gb_copy_bytes(path, (size_t)(slash - path));
        if (!act(root, parent))
            return false;
    }
    return true;
}

static bool write_sink(gb_object_sink *base, const void *data, size_t size, gb_error *err)
{
    file_sink *sink = (file_sink *)base;
    if (!gb_write_all(sink->file, data, size))
        return fail("write to", err);
    /* So that the disk works meanwhile. This waits for nothing, and the commit sees any error. */
    sink->size += (off_t)size;
    if (sink->size - sink->flushed >= FLUSH_BYTES) {
        sync_file_range(sink->file, sink->flushed, FLUSH_BYTES, SYNC_FILE_RANGE_WRITE);
        sink->flushed += FLUSH_BYTES;
        /* Pages that have reached the disk serve again, which is cheaper than fresh ones. */
        if (sink->flushed > CACHED_BYTES)
            posix_fadvise(sink->file, 0, sink->flushed - CACHED_BYTES, POSIX_FADV_DONTNEED);
    }
    return true;
}

/* Every parent is synced, since whoever made it may not have got that far. */
static bool commit_sink(gb_object_sink *base, gb_error *err)
{
    file_sink *sink = (file_sink *)base;
    sink->committed = fsync(sink->file) == 0 &&
                      renameat(sink->root, sink->partial, sink->root, sink->path) == 0 &&
                      for_each_parent(sink->root, sink->path, sync_directory) &&
                      fsync(sink->root) == 0;
    return sink->committed || fail("write to", err);
}

static void free_sink(gb_object_sink *base)
{
    file_sink *sink = (file_sink *)base;
    if (sink->file >= 0 && !sink->committed && unlinkat(sink->root, sink->partial, 0) < 0)
        unlinkat(sink->root, sink->path, 0);
    gb_close(&sink->file);
    free(sink->path);
    free(sink->partial);
    free(sink);
}

static bool create(gb_artifact_store *store, const gb_storage_key *key, gb_object_sink **made,
                   gb_error *err)
{
    file_sink *sink = gb_alloc(sizeof *sink);
    *sink = (file_sink){.base = {write_sink, commit_sink, free_sink},
                        .root = root_of(store),
                        .file = -1,
                        .path = path_of(key, ""),
                        .partial = path_of(key, PARTIAL)};
    if (for_each_parent(sink->root, sink->path, make_directory))
        sink->file =
            openat(sink->root, sink->partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (sink->file < 0) {
        fail("write to", err);
        free_sink(&sink->base);
        return false;
    }
    *made = &sink->base;
    return true;
}

static bool read_object(gb_artifact_store *store, const gb_storage_key *key, uint64_t offset,
                        void *data, size_t size, uint64_t *object_size, gb_error *err)
{
    GB_AUTO_FREE char *path = path_of(key, "");
    GB_AUTO_CLOSE int file = openat(root_of(store), path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0 && errno == ENOENT)
        return GB_FAIL(err, GB_NOT_FOUND, "the artifact store has no such object");
    struct stat status;
    if (file < 0 || lseek(file, (off_t)offset, SEEK_SET) < 0 ||
        gb_read_full(file, data, size) < 0 || fstat(file, &status) < 0)
        return fail("read from", err);
    *object_size = (uint64_t)status.st_size;
    return true;
}

static bool remove_object(gb_artifact_store *store, const gb_storage_key *key, bool *freed,
                          gb_error *err)
{
    static const char *const suffixes[] = {PARTIAL, ""};
    *freed = true;
    for (size_t i = 0; i < GB_COUNT(suffixes); i++) {
        GB_AUTO_FREE char *path = path_of(key, suffixes[i]);
        if (unlinkat(root_of(store), path, 0) < 0 && errno != ENOENT && errno != ENOTDIR)
            return fail("delete from", err);
    }
    return true;
}

/* Adds "parent/name" for each entry that is not hidden. What is no directory of the store's own,
 * such as lost+found, has none. */
static bool list(int root, const char *parent, gb_strings *paths, gb_error *err)
{
    GB_AUTO_CLOSE int fd = openat(root, parent, DIRECTORY_FLAGS | O_NOFOLLOW);
    if (fd < 0 && (errno == ENOTDIR || errno == ELOOP || errno == EACCES || errno == ENOENT))
        return true;
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory)
        return fail("list", err);
    gb_take_fd(&fd);
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (entry->d_name[0] != '.')
            gb_strings_adopt(paths, gb_format("%s/%s", parent, entry->d_name));
    closedir(directory);
    return true;
}

/* `leaf` is "./tenant/01/XX". */
static bool scan_leaf(int root, const char *leaf, const gb_artifact_scan *scan, gb_error *err)
{
    GB_AUTO_STRINGS paths = {0};
    if (!list(root, leaf, &paths, err))
        return false;
    int stem = (int)(strrchr(leaf, '/') - leaf) - 2;
    for (size_t i = 0; i < paths.count; i++) {
        const char *name = strrchr(paths.items[i], '/') + 1;
        size_t length = strlen(name) - (gb_ends_with(name, PARTIAL) ? strlen(PARTIAL) : 0);
        GB_AUTO_FREE char *key = gb_format("%.*s/%.*s", stem, leaf + 2, (int)length, name);
        if (!gb_scan_offer(scan, key, err))
            return false;
    }
    return true;
}

static bool scan_store(gb_artifact_store *store, const gb_artifact_scan *scan, gb_error *err)
{
    int root = root_of(store);
    GB_AUTO_STRINGS found = {0};
    gb_strings_adopt(&found,
                     scan->section ? gb_format("./%s", scan->section) : gb_copy_string("."));
    size_t next = 0;
    for (int depth = 0; depth < 3; depth++)
        for (size_t end = found.count; next < end; next++)
            if (!list(root, found.items[next], &found, err))
                return false;
    for (; next < found.count; next++)
        if (!scan_leaf(root, found.items[next], scan, err))
            return false;
    return true;
}

static bool enrol(gb_artifact_store *store, const char *catalog_id, size_t *catalogs, gb_error *err)
{
    int root = root_of(store);
    GB_AUTO_FREE char *inside = gb_format(GB_CATALOGS_DIRECTORY "/%s/", catalog_id);
    if (!for_each_parent(root, inside, make_directory) ||
        !sync_directory(root, GB_CATALOGS_DIRECTORY) || fsync(root) < 0)
        return fail("write to", err);
    GB_AUTO_STRINGS entries = {0};
    if (!list(root, GB_CATALOGS_DIRECTORY, &entries, err))
        return false;
    *catalogs = entries.count;
    return true;
}

static void free_store(gb_artifact_store *store)
{
    gb_close(&((directory_store *)store)->root);
    free(store);
}

static const struct gb_artifact_store_methods methods = {
    .read_size = GB_ARTIFACT_BLOCK_SIZE,
    .create = create,
    .read = read_object,
    .remove = remove_object,
    .scan = scan_store,
    .enrol = enrol,
    .free = free_store,
};

bool gb_artifact_store_open_directory(const char *directory, uint64_t max_bytes,
                                      gb_artifact_store **store, gb_error *err)
{
    if (!gb_settle_max_bytes(&max_bytes, err))
        return false;
    GB_AUTO_CLOSE int root = open(directory, DIRECTORY_FLAGS);
    if (root < 0 && errno == ENOENT && gb_make_directories(directory, 0700)) {
        root = open(directory, DIRECTORY_FLAGS);
        if (root >= 0 && !sync_directory(root, ".."))
            gb_close(&root);
    }
    if (root < 0 || faccessat(root, ".", W_OK, AT_EACCESS) < 0)
        return GB_FAIL_ERRNO(err, GB_STORE_UNAVAILABLE, "cannot keep artifacts in %s", directory);
    directory_store *made = gb_alloc(sizeof *made);
    *made = (directory_store){{&methods, max_bytes}, gb_take_fd(&root)};
    *store = &made->base;
    return true;
}
