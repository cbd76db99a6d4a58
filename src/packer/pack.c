/* From trees to records. A root is walked beside its image, and only what differs is written. That
 * needs no attribute of the overlay, and holds however a directory was renamed or replaced. */
#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "packer/trees.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LINKED_PATHS_BYTES_MAX (256 << 20)

/* A file with several names, under the first one that was packed. */
typedef struct linked {
    dev_t device;
    ino_t inode;
    char path[];
} linked;

/* A directory on the way down. Its record waits until it, or something in it, differs. */
typedef struct level {
    struct level *parent;
    const char *name;
    struct stat status;
    int directory;
    int original; /* the image's directory of the same path, or -1 */
    size_t depth;
    bool written;
} level;

typedef struct packer {
    gb_record_writer *writer;
    void *links; /* a search tree of `linked` */
    size_t link_bytes;
    char block[GB_RECORD_DATA_MAX];
} packer;

static bool fail_to_read(gb_error *err)
{
    return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot read the sandbox's files");
}

static gb_snapshot_record describe(gb_record_kind kind, const char *name, const struct stat *status)
{
    return (gb_snapshot_record){.kind = kind,
                                .mode = status->st_mode & 07777,
                                .uid = status->st_uid,
                                .gid = status->st_gid,
                                .modified = status->st_mtim,
                                .accessed = status->st_atim,
                                .name = name};
}

/* Writes a record inside a directory, after those that lead there. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool write_in(packer *self, level *at, gb_snapshot_record record, gb_error *err)
{
    if (at && !at->written) {
        at->written = true;
        if (!write_in(self, at->parent, describe(GB_RECORD_DIRECTORY, at->name, &at->status), err))
            return false;
    }
    return !record.kind || gb_record_write(self->writer, &record, err);
}

static bool pack_range(packer *self, int file, off_t from, off_t end, gb_error *err)
{
    for (ssize_t got; from < end; from += got) {
        got = pread(file, self->block, GB_MIN(sizeof self->block, (size_t)(end - from)), from);
        gb_snapshot_record data = {.kind = GB_RECORD_DATA,
                                   .number = (uint64_t)from,
                                   .data = self->block,
                                   .size = (size_t)got};
        if (got <= 0)
            return got == 0 || fail_to_read(err);
        if (!gb_record_write(self->writer, &data, err))
            return false;
    }
    return true;
}

static bool pack_file(packer *self, level *at, const char *name, gb_error *err)
{
    struct stat status; /* afresh, since the keeper may have put an upload in its place */
    GB_AUTO_CLOSE int file =
        openat(at->directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0 || fstat(file, &status) != 0)
        return errno == ENOENT || fail_to_read(err);
    gb_snapshot_record record = describe(GB_RECORD_FILE, name, &status);
    record.number = (uint64_t)status.st_size;
    if (!write_in(self, at, record, err))
        return false;
    for (off_t from = 0, end; from < status.st_size; from = end) {
        if ((from = lseek(file, from, SEEK_DATA)) < 0 || (end = lseek(file, from, SEEK_HOLE)) < 0)
            return errno == ENXIO || fail_to_read(err);
        if (!pack_range(self, file, from, GB_MIN(end, status.st_size), err))
            return false;
    }
    return true;
}

static int by_inode(const void *a, const void *b)
{
    const linked *one = a, *other = b;
    return one->device != other->device ? (one->device < other->device ? -1 : 1)
                                        : (one->inode > other->inode) - (one->inode < other->inode);
}

// NOLINTNEXTLINE(misc-no-recursion)
static void append_path(gb_buffer *path, const level *at)
{
    if (!at->parent)
        return;
    append_path(path, at->parent);
    gb_buffer_printf(path, "%s/", at->name);
}

/* Gives the file's earlier path, or else remembers this one. */
static bool find_link(packer *self, const level *at, const char *name, const struct stat *status,
                      const char **earlier, gb_error *err)
{
    GB_AUTO_BUFFER path = {0};
    append_path(&path, at);
    gb_buffer_append_text(&path, name);
    GB_AUTO_FREE linked *entry = gb_alloc(sizeof *entry + path.length + 1);
    entry->device = status->st_dev;
    entry->inode = status->st_ino;
    memcpy(entry->path, path.data, path.length);
    linked **found = tsearch(entry, &self->links, by_inode);
    if (!found)
        abort();
    if (*found != entry) {
        *earlier = (*found)->path;
        return true;
    }
    entry = NULL;
    return (self->link_bytes += path.length) <= LINKED_PATHS_BYTES_MAX ||
           GB_FAIL(err, GB_EXECUTION_REJECTED,
                   "the paths of files with hard links take more than the %d MiB that a snapshot "
                   "allows",
                   LINKED_PATHS_BYTES_MAX >> 20);
}

static bool pack_leaf(packer *self, level *at, const char *name, const struct stat *status,
                      gb_error *err)
{
    mode_t type = status->st_mode & S_IFMT;
    if (type == S_IFCHR || type == S_IFBLK) /* Only an image has one, and none can be opened. */
        return true;
    gb_snapshot_record record = describe(type == S_IFLNK   ? GB_RECORD_SYMLINK
                                         : type == S_IFIFO ? GB_RECORD_FIFO
                                                           : GB_RECORD_SOCKET,
                                         name, status);
    if (status->st_nlink > 1 && !find_link(self, at, name, status, &record.data, err))
        return false;
    if (record.data) {
        record.kind = GB_RECORD_LINK;
        record.size = strlen(record.data);
    } else if (type == S_IFREG) {
        return pack_file(self, at, name, err);
    } else if (type == S_IFLNK) {
        ssize_t size = readlinkat(at->directory, name, self->block, PATH_MAX);
        if (size < 0)
            return fail_to_read(err);
        record.data = self->block;
        record.size = (size_t)size;
    }
    return write_in(self, at, record, err);
}

static bool same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* Whatever the sandbox changes gets a new ctime. The number tells a file from one that a renamed
 * directory has brought to its path. An overlay may keep its own marks in the upper half. */
static bool is_untouched(const struct stat *now, const struct stat *original)
{
    return now->st_mode == original->st_mode && now->st_uid == original->st_uid &&
           now->st_gid == original->st_gid && same_time(now->st_ctim, original->st_ctim) &&
           same_time(now->st_mtim, original->st_mtim) &&
           (S_ISDIR(now->st_mode) || (now->st_size == original->st_size &&
                                      (uint32_t)now->st_ino == (uint32_t)original->st_ino));
}

static bool pack_removals(packer *self, level *at, gb_error *err)
{
    GB_AUTO_LISTING *listing = gb_directory_list(at->original);
    for (const char *name; listing && (name = gb_directory_next(listing));) {
        if (fstatat(at->directory, name, &(struct stat){0}, AT_SYMLINK_NOFOLLOW) == 0)
            continue;
        if (errno != ENOENT)
            return fail_to_read(err);
        if (!write_in(self, at, (gb_snapshot_record){GB_RECORD_REMOVE, .name = name}, err))
            return false;
    }
    return !errno || fail_to_read(err);
}

static bool pack_entry(packer *self, level *at, const char *name, gb_error *err);

// NOLINTNEXTLINE(misc-no-recursion)
static bool pack_directory(packer *self, level *at, bool untouched, gb_error *err)
{
    if (at->depth > GB_SNAPSHOT_DEPTH_MAX)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "a snapshot holds directories at most %d deep: remove the deeper ones",
                       GB_SNAPSHOT_DEPTH_MAX);
    if ((!untouched && !write_in(self, at, (gb_snapshot_record){0}, err)) ||
        (at->original >= 0 && !pack_removals(self, at, err)))
        return false;
    GB_AUTO_LISTING *listing = gb_directory_list(at->directory);
    for (const char *name; listing && (name = gb_directory_next(listing));)
        if (!pack_entry(self, at, name, err))
            return false;
    if (errno)
        return fail_to_read(err);
    return !at->written || write_in(self, at, (gb_snapshot_record){.kind = GB_RECORD_UP}, err);
}

// NOLINTNEXTLINE(misc-no-recursion)
static bool pack_entry(packer *self, level *at, const char *name, gb_error *err)
{
    struct stat status, original = {0};
    if (fstatat(at->directory, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT || fail_to_read(err);
    if (at->original >= 0 && fstatat(at->original, name, &original, AT_SYMLINK_NOFOLLOW) != 0 &&
        errno != ENOENT)
        return fail_to_read(err);
    bool untouched = is_untouched(&status, &original);
    if (!S_ISDIR(status.st_mode))
        return untouched || pack_leaf(self, at, name, &status, err);
    GB_AUTO_CLOSE int directory = gb_directory_open(at->directory, name);
    GB_AUTO_CLOSE int beneath = -1;
    if (directory < 0 ||
        (S_ISDIR(original.st_mode) && (beneath = gb_directory_open(at->original, name)) < 0))
        return fail_to_read(err);
    level inside = {at, name, status, directory, beneath, at->depth + 1, false};
    return pack_directory(self, &inside, untouched, err);
}

static bool pack_tree(packer *self, const char *name, int directory, int original, gb_error *err)
{
    level top = {.name = name, .directory = directory, .original = original};
    if (directory < 0)
        return true;
    bool packed = (fstat(directory, &top.status) == 0 || fail_to_read(err)) &&
                  pack_directory(self, &top, false, err);
    tdestroy(GB_TAKE(self->links), free);
    return packed;
}

static bool write_header(packer *self, const gb_packer_task *task, gb_error *err)
{
    const gb_snapshot_origin *origin = &task->origin;
    json_auto_t *header = json_pack("{s:s, s:b}", "image", origin->image, "root", origin->root);
    if (task->memory)
        json_object_set_new(header, "memory",
                            json_pack("{s:s, s:s, s:I}", "runtime", origin->runtime, "processor",
                                      origin->processor, "channel", (json_int_t)origin->channel));
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, header);
    gb_snapshot_record record = {GB_RECORD_HEADER, .number = GB_SNAPSHOT_FORMAT,
                                 .name = GB_SNAPSHOT_MAGIC, .data = text.data, .size = text.length};
    return write_in(self, NULL, record, err);
}

bool gb_pack_trees(const gb_packer_task *task, const gb_trees *trees, int stream, gb_error *err)
{
    GB_AUTO(gb_record_writer) *writer = gb_record_writer_new(stream, task);
    GB_AUTO_FREE packer *self = gb_alloc(sizeof *self);
    self->writer = writer;
    return write_header(self, task, err) &&
           pack_tree(self, GB_TREE_WORKSPACE, trees->workspace, -1, err) &&
           pack_tree(self, GB_TREE_TMP, trees->tmp, -1, err) &&
           pack_tree(self, GB_TREE_ROOT, trees->root, trees->image, err) &&
           pack_tree(self, GB_TREE_MEMORY, trees->memory, -1, err) &&
           write_in(self, NULL, (gb_snapshot_record){.kind = GB_RECORD_END}, err);
}
