/* Writing a real file, link or directory. A file or link is made in the staging directory and
 * renamed into place, so it is never seen half written and no old inode is written through. */
#include "base/digest.h"
#include "base/fd.h"
#include "base/id.h"
#include "base/lock.h"
#include "ports/values.h"
#include "workspace/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct file_writer {
    gb_file_writer port;
    gb_files *files;
    gb_write_options options;
    char *path;
    char *staged; /* a name in the staging directory, while something is there */
    int fd;
    gb_buffer target; /* of a link */
    gb_digest *digest;
    uint64_t size;
    bool spent;
    const gb_volume_guest *guest; /* during a commit that goes through it */
} file_writer;

/* Where a write lands, and what is there now. */
typedef struct place {
    char path[GB_PATH_SIZE];
    bool taken;
    struct stat status;
} place;

static bool fail_to_write(const file_writer *writer, gb_error *err)
{
    if (errno == ENOTDIR)
        return GB_FAIL_PATH(err, GB_TOOL_VALIDATION, writer->path, GB_FAULT_PARENT);
    return GB_FAIL_FILE(err, writer->path);
}

static bool find_place(const file_writer *writer, place *at, gb_error *err)
{
    int root = writer->files->root;
    gb_entry_kind kind = writer->options.kind;
    if (!gb_resolve_beneath(root, writer->path, kind != GB_ENTRY_SYMLINK, at->path, err))
        return false;
    GB_AUTO_CLOSE int fd = gb_open_beneath(root, at->path, O_PATH | O_NOFOLLOW);
    at->taken = fd >= 0;
    if (at->taken ? fstat(fd, &at->status) != 0 : errno != ENOENT)
        return fail_to_write(writer, err);
    return !at->taken || gb_check_replaceable(writer->path, gb_kind_of(&at->status), kind, err);
}

static char *new_staged_name(void)
{
    char id[GB_ID_SIZE];
    gb_new_id(id);
    return gb_format(GB_STAGED_PREFIX "%s", id);
}

static bool writer_write(gb_file_writer *port, const void *data, size_t size, gb_error *err)
{
    file_writer *writer = (file_writer *)port;
    if (!gb_spend_writer(&writer->spent, err))
        return false;
    if (writer->options.kind != GB_ENTRY_FILE) {
        gb_buffer_append(&writer->target, data, GB_MIN(size, GB_PATH_SIZE));
        if (!gb_check_written(writer->options.kind, writer->target.data, writer->target.length,
                              false, err))
            return false;
    } else if (!gb_write_all(writer->fd, data, size)) {
        return fail_to_write(writer, err);
    }
    gb_digest_update(writer->digest, data, size);
    writer->size += size;
    writer->spent = false;
    return true;
}

/* From here to make_directory, each function sets errno. */
static bool finish_staging(file_writer *writer, uint32_t mode, struct stat *status)
{
    if (writer->options.kind == GB_ENTRY_SYMLINK) {
        writer->staged = new_staged_name();
        return symlinkat(writer->target.data, writer->files->staging, writer->staged) == 0;
    }
    /* Closed before it shows: a file that is open for writing cannot be executed. */
    return fchmod(writer->fd, mode) == 0 && fstat(writer->fd, status) == 0 &&
           close(gb_take_fd(&writer->fd)) == 0;
}

static int open_or_make(const file_writer *writer, const char *directory)
{
    int root = writer->files->root;
    int fd = gb_open_beneath(root, directory, O_RDONLY | O_DIRECTORY);
    if (fd >= 0 || errno != ENOENT)
        return fd;
    if (writer->guest)
        writer->guest->ask(directory, NULL);
    return gb_make_beneath(root, directory);
}

/* The guest gets a second name of what is staged, so that the first is there whatever becomes of
 * that. Once it has taken the name away and says that it is done, anything else in the file's place
 * is the sandbox's own later change. */
static bool rename_staged(const file_writer *writer, int parent, const char *name, const char *path)
{
    int staging = writer->files->staging;
    const char *staged = writer->staged;
    if (!writer->guest || linkat(staging, staged, parent, staged, 0) != 0)
        return renameat(staging, staged, parent, name) == 0;
    bool claimed = writer->guest->ask(path, staged);
    bool taken = unlinkat(parent, staged, 0) != 0;
    /* This rename does nothing if the guest has done it after all. */
    if (!(claimed && taken) && renameat(staging, staged, parent, name) != 0)
        return false;
    unlinkat(staging, staged, 0);
    return true;
}

static bool move_into_place(file_writer *writer, const place *at, const gb_file_info *info)
{
    gb_files *files = writer->files;
    struct stat staged = {0}, placed;
    if (!finish_staging(writer, info->mode, &staged))
        return false;
    if (files->tracker) /* so that filling the file does not count as a later change of it */
        gb_tracker_absorb(files->tracker);
    const char *slash = strrchr(at->path, '/'), *name = slash ? slash + 1 : at->path;
    GB_AUTO_FREE char *above = gb_copy_bytes(at->path, slash ? (size_t)(slash - at->path) : 0);
    GB_AUTO_CLOSE int parent = open_or_make(writer, above);
    if (parent < 0 || !gb_give_to_owner(parent, files->staging, writer->staged) ||
        !rename_staged(writer, parent, name, at->path))
        return false;
    free(GB_TAKE(writer->staged));

    bool is_file = writer->options.kind == GB_ENTRY_FILE;
    if (is_file)
        gb_record_set(&files->record, at->path, info);
    else
        gb_record_forget(&files->record, at->path);
    if (!files->tracker)
        return true;
    if (fstatat(parent, name, &placed, AT_SYMLINK_NOFOLLOW) == 0)
        staged.st_ctim = placed.st_ctim; /* which the rename moved */
    gb_tracker_accept(files->tracker, at->path, is_file ? info : NULL, &staged);
    return true;
}

static bool make_directory(const file_writer *writer, const place *at, uint32_t mode)
{
    GB_AUTO_CLOSE int fd = open_or_make(writer, at->path);
    return fd >= 0 && (!writer->options.mode || fchmod(fd, mode) == 0);
}

static bool writer_commit(gb_file_writer *port, gb_file_info *info, gb_error *err)
{
    file_writer *writer = (file_writer *)port;
    gb_entry_kind kind = writer->options.kind;
    if (!gb_spend_writer(&writer->spent, err))
        return false;
    GB_LOCKED(&writer->files->mutex);
    place at;
    if (!gb_check_written(kind, writer->target.data, writer->target.length, true, err) ||
        !find_place(writer, &at, err))
        return false;
    bool same_kind = at.taken && gb_kind_of(&at.status) == kind;
    *info = (gb_file_info){
        .size_bytes = writer->size,
        .provenance = writer->options.provenance,
        .mode = gb_written_mode(&writer->options, same_kind ? &at.status.st_mode : NULL),
        .created = !at.taken,
    };
    gb_digest_finish(writer->digest, info->sha256);
    const gb_volume_guest *guest = writer->files->guest;
    writer->guest = guest && guest->begin() ? guest : NULL;
    bool done = kind == GB_ENTRY_DIRECTORY ? make_directory(writer, &at, info->mode)
                                           : move_into_place(writer, &at, info);
    done = done || fail_to_write(writer, err);
    if (writer->guest)
        writer->guest->end();
    return done;
}

static void writer_free(gb_file_writer *port)
{
    file_writer *writer = (file_writer *)port;
    if (writer->staged)
        unlinkat(writer->files->staging, writer->staged, 0);
    gb_close(&writer->fd);
    gb_buffer_release(&writer->target);
    gb_digest_free(writer->digest);
    free(writer->staged);
    free(writer->path);
    free(writer);
}

bool gb_files_open_writer(gb_workspace *workspace, const char *path,
                          const gb_write_options *options, gb_file_writer **writer, gb_error *err)
{
    file_writer *made = gb_alloc(sizeof *made);
    *made = (file_writer){
        .port = {writer_write, writer_commit, writer_free},
        .files = (gb_files *)workspace,
        .options = *options,
        .path = gb_copy_string(path),
        .fd = -1,
        .digest = gb_digest_new(),
    };
    GB_AUTO(gb_file_writer) *port = &made->port;
    place at; /* found again at the commit; now only to refuse before the bytes are sent */
    if (!find_place(made, &at, err))
        return false;
    if (options->kind == GB_ENTRY_FILE) {
        made->staged = new_staged_name();
        made->fd = openat(made->files->staging, made->staged,
                          O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (made->fd < 0)
            return fail_to_write(made, err);
    }
    *writer = GB_TAKE(port);
    return true;
}
