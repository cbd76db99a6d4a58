/* From records to trees. A record names one entry of the directory that is open, so there is no
 * path to escape by. A hard link's path is walked one name at a time. No record can make a device
 * or set an attribute, and a root is changed through its overlay as the sandbox would change it. */
#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "packer/trees.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct unpacker {
    gb_record_reader *reader;
    gb_snapshot_record record; /* the next one to apply */
    int top;                   /* of the tree */
} unpacker;

static bool advance(unpacker *self, gb_error *err)
{
    return gb_record_read(self->reader, &self->record, err);
}

static bool fail_to_write(gb_error *err)
{
    if (errno == ENOSPC || errno == EFBIG)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the snapshot does not fit: raise the limit workspace_bytes or inodes_max");
    if (errno == EIO || errno == EROFS || errno == ENOMEM)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot unpack the snapshot");
    return GB_FAIL_ERRNO(err, GB_EXECUTION_REJECTED,
                         "the snapshot is damaged: an entry cannot be made");
}

static bool check_name(const char *name, gb_error *err)
{
    return (*name && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0) ||
           gb_snapshot_damaged("a name is not that of an entry", err);
}

// NOLINTNEXTLINE(misc-no-recursion)
static bool remove_entry(int parent, const char *name, size_t depth)
{
    if (unlinkat(parent, name, 0) == 0 || errno == ENOENT)
        return true;
    if (errno != EISDIR || depth > GB_SNAPSHOT_DEPTH_MAX)
        return false;
    GB_AUTO_CLOSE int directory = gb_directory_open(parent, name);
    GB_AUTO_LISTING *listing = directory < 0 ? NULL : gb_directory_list(directory);
    for (const char *inner; listing && (inner = gb_directory_next(listing));)
        if (!remove_entry(directory, inner, depth + 1))
            return false;
    return !errno && unlinkat(parent, name, AT_REMOVEDIR) == 0;
}

/* A new owner clears the set-id bits, so the mode comes after it. */
static bool set_attributes(int fd, const gb_snapshot_record *record)
{
    return fchown(fd, record->uid, record->gid) == 0 && fchmod(fd, record->mode) == 0 &&
           futimens(fd, (struct timespec[]){record->accessed, record->modified}) == 0;
}

static bool unpack_file(unpacker *self, int parent, gb_error *err)
{
    const gb_snapshot_record file = self->record, *data = &self->record;
    GB_AUTO_CLOSE int fd =
        openat(parent, file.name, O_WRONLY | O_CREAT | O_EXCL | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, (off_t)file.number) != 0)
        return fail_to_write(err);
    for (uint64_t end = 0;; end = data->number + data->size) {
        if (!advance(self, err))
            return false;
        if (data->kind != GB_RECORD_DATA)
            return set_attributes(fd, &file) || fail_to_write(err);
        if (!data->size || data->number < end || data->number > file.number ||
            data->size > file.number - data->number)
            return gb_snapshot_damaged("data lies outside its file", err);
        if (lseek(fd, (off_t)data->number, SEEK_SET) < 0 ||
            !gb_write_all(fd, data->data, data->size))
            return fail_to_write(err);
    }
}

static bool make_link(const unpacker *self, int parent, gb_error *err)
{
    GB_AUTO_FREE char *path = gb_copy_string(self->record.data);
    GB_AUTO_CLOSE int directory = gb_directory_open(self->top, ".");
    for (char *rest = path, *name; directory >= 0;) {
        if (!check_name(name = strsep(&rest, "/"), err))
            return false;
        if (!rest)
            return linkat(directory, name, parent, self->record.name, 0) == 0 || fail_to_write(err);
        GB_AUTO_CLOSE int outer = directory;
        directory = gb_directory_open(outer, name);
    }
    return fail_to_write(err);
}

static bool make_special(const gb_snapshot_record *record, int parent)
{
    const char *name = record->name;
    bool is_symlink = record->kind == GB_RECORD_SYMLINK;
    mode_t type = record->kind == GB_RECORD_FIFO ? S_IFIFO : S_IFSOCK;
    struct timespec times[] = {record->accessed, record->modified};
    return (is_symlink ? symlinkat(record->data, parent, name) : mknodat(parent, name, type, 0)) ==
               0 &&
           fchownat(parent, name, record->uid, record->gid, AT_SYMLINK_NOFOLLOW) == 0 &&
           (is_symlink || fchmodat(parent, name, record->mode, 0) == 0) &&
           utimensat(parent, name, times, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool unpack_leaf(unpacker *self, int parent, gb_error *err)
{
    const gb_snapshot_record *record = &self->record;
    if (!remove_entry(parent, record->name, 0))
        return fail_to_write(err);
    switch (record->kind) {
    case GB_RECORD_FILE:
        return unpack_file(self, parent, err);
    case GB_RECORD_LINK:
        return make_link(self, parent, err) && advance(self, err);
    case GB_RECORD_SYMLINK:
    case GB_RECORD_FIFO:
    case GB_RECORD_SOCKET:
        return (make_special(record, parent) || fail_to_write(err)) && advance(self, err);
    case GB_RECORD_REMOVE:
        return advance(self, err);
    default:
        return gb_snapshot_damaged("a record is out of place", err);
    }
}

/* One that the image has already keeps what is in it. */
static int make_directory(int parent, const char *name)
{
    int existing = gb_directory_open(parent, name);
    if (existing >= 0)
        return existing;
    return remove_entry(parent, name, 0) && mkdirat(parent, name, 0700) == 0
               ? gb_directory_open(parent, name)
               : -1;
}

/* From a directory's own record to the one after its UP. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool unpack_directory(unpacker *self, int directory, size_t depth, gb_error *err)
{
    const gb_snapshot_record own = self->record, *record = &self->record;
    if (depth > GB_SNAPSHOT_DEPTH_MAX)
        return gb_snapshot_damaged("its directories are too deep", err);
    if (directory < 0)
        return fail_to_write(err);
    if (!advance(self, err))
        return false;
    while (record->kind != GB_RECORD_UP) {
        if (!check_name(record->name, err))
            return false;
        bool is_directory = record->kind == GB_RECORD_DIRECTORY;
        GB_AUTO_CLOSE int inner = is_directory ? make_directory(directory, record->name) : -1;
        if (is_directory ? !unpack_directory(self, inner, depth + 1, err)
                         : !unpack_leaf(self, directory, err))
            return false;
    }
    return (set_attributes(directory, &own) || fail_to_write(err)) && advance(self, err);
}

static bool unpack_tree(unpacker *self, const char *name, int top, gb_error *err)
{
    if (self->record.kind != GB_RECORD_DIRECTORY || strcmp(self->record.name, name) != 0)
        return gb_snapshot_damaged("a tree is missing", err);
    self->top = top;
    return unpack_directory(self, top, 0, err);
}

static bool says(json_t *object, const char *key, const char *expected)
{
    const char *text = gb_json_string(json_object_get(object, key));
    return text && strcmp(text, expected) == 0;
}

static const char *object_to_memory(json_t *header, const gb_snapshot_origin *here)
{
    json_t *memory = json_object_get(header, "memory");
    if (!memory)
        return "the snapshot holds only files";
    if (!says(header, "image", here->image))
        return "its memory was saved on another image";
    if (json_is_true(json_object_get(header, "root")) != here->root)
        return "its memory was saved in a sandbox without root";
    if (!says(memory, "runtime", here->runtime))
        return "its memory was saved by another runsc than this host's";
    if (!says(memory, "processor", here->processor))
        return "its memory was saved on a processor with other features than this host's";
    if (json_integer_value(json_object_get(memory, "channel")) != here->channel)
        return "its memory was saved by a release of Glovebox whose guest this one cannot talk to";
    return NULL;
}

static bool read_header(unpacker *self, const gb_snapshot_origin *here, json_t **header,
                        gb_error *err)
{
    const gb_snapshot_record *record = &self->record;
    if (!advance(self, err))
        return false;
    if (record->kind != GB_RECORD_HEADER || strcmp(record->name, GB_SNAPSHOT_MAGIC) != 0)
        return gb_snapshot_damaged("it has no header", err);
    if (record->number != GB_SNAPSHOT_FORMAT)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the snapshot is of format %" PRIu64
                       ", and this executor reads format %d: upgrade it",
                       record->number, GB_SNAPSHOT_FORMAT);
    if (!gb_json_parse(record->data, record->size, header, err))
        return gb_snapshot_damaged("its header is malformed", err);
    if (json_is_true(json_object_get(*header, "root")) &&
        !(here->root && says(*header, "image", here->image)))
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the snapshot holds changes to a root, so it needs a run with root and the "
                       "image that it was taken on");
    return advance(self, err);
}

bool gb_unpack_trees(const gb_packer_task *task, const gb_trees *trees, int stream,
                     const char **why_no_memory, gb_error *err)
{
    GB_AUTO(gb_record_reader) *reader = gb_record_reader_new(stream);
    unpacker self = {.reader = reader};
    json_auto_t *header = NULL;
    if (!read_header(&self, &task->origin, &header, err) ||
        !unpack_tree(&self, GB_TREE_WORKSPACE, trees->workspace, err) ||
        !unpack_tree(&self, GB_TREE_TMP, trees->tmp, err) ||
        (json_is_true(json_object_get(header, "root")) &&
         !unpack_tree(&self, GB_TREE_ROOT, trees->root, err)))
        return false;
    *why_no_memory = task->memory ? object_to_memory(header, &task->origin) : NULL;
    if (task->has_memory) /* The stream never left this host, and the rest of it is that memory. */
        return true;
    if (task->memory && !*why_no_memory &&
        !unpack_tree(&self, GB_TREE_MEMORY, trees->memory, err)) {
        if (errno != ENOSPC)
            return false;
        *why_no_memory = "its memory is larger than this run's memory_bytes";
    }
    /* Memory that is not used is read all the same, for the checksum. */
    while (self.record.kind != GB_RECORD_END)
        if (!advance(&self, err))
            return false;
    return true;
}
