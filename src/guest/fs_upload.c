/* Writing a file and unpacking a tree. An upload that is cut short leaves no part of a file. */
#include "base/fd.h"
#include "guest/fs.h"
#include "guest/walk.h"
#include "workspace/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CREATE (O_WRONLY | O_CREAT | O_EXCL)
#define TEMPORARY_SIZE (sizeof GB_STAGED_PREFIX + 8)
#define LATE_BYTES_MAX (8 * 1024 * 1024)

static bool receive_file(gb_fs_service *self, int fd)
{
    for (gb_frame frame; gb_fs_await(self, &frame);) {
        if (frame.kind != GB_FS_DATA)
            return frame.kind == GB_FS_END;
        if (!gb_write_all(fd, frame.data, frame.size))
            return false;
    }
    return false;
}

/* Returns false, and keeps errno. */
static bool discard(int parent, const char *name)
{
    int cause = errno;
    unlinkat(parent, name, 0);
    errno = cause;
    return false;
}

static bool set_asked_mode(const gb_fs_service *self, int fd)
{
    return !(self->request.flags & GB_FS_SET_MODE) || fchmod(fd, self->request.mode) == 0;
}

static bool copy_over(int spool, int fd)
{
    char block[GB_CHUNK_SIZE];
    off_t size = lseek(spool, 0, SEEK_CUR);
    ssize_t got;
    /* Room is found before the first old byte is lost. */
    if (size && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, size) != 0 && errno == ENOSPC)
        return false;
    for (off_t done = 0; (got = pread(spool, block, sizeof block, done)) > 0; done += got)
        if (!gb_write_all(fd, block, (size_t)got))
            return false;
    return got == 0 && ftruncate(fd, size) == 0;
}

/* The file stays the same one, so its mode binds, and its other names and its watchers keep up. It
 * is opened only once all of its new bytes have come, since it may be replaced before then. */
static bool overwrite(gb_fs_service *self)
{
    char name[] = "/tmp/" GB_STAGED_PREFIX "XXXXXX";
    bool privileged = self->request.flags & GB_FS_PRIVILEGED;
    /* ENOENT is a link to nothing yet. */
    if (!privileged && access(self->path, W_OK) != 0 && errno != ENOENT)
        return false;
    GB_AUTO_CLOSE int spool = mkstemp(name);
    if (spool < 0 || unlink(name) != 0 || !gb_fs_flush(self, GB_FS_READY) ||
        !receive_file(self, spool))
        return false;
    GB_AUTO_CLOSE int fd = open(self->path, O_WRONLY | O_CREAT | O_NONBLOCK | O_NOCTTY, 0644);
    return fd >= 0 && (!privileged || fchown(fd, geteuid(), getegid()) == 0) &&
           set_asked_mode(self, fd) && copy_over(spool, fd);
}

static void name_temporary(char name[TEMPORARY_SIZE])
{
    snprintf(name, TEMPORARY_SIZE, GB_STAGED_PREFIX "%08x", arc4random());
}

/* The file gets its name once it is whole, so a failure never removes another upload's file. */
static bool write_new(gb_fs_service *self)
{
    char temporary[TEMPORARY_SIZE];
    name_temporary(temporary);
    const char *name = basename(self->path);
    GB_AUTO_FREE char *above = gb_copy_bytes(self->path, (size_t)(name - self->path));
    GB_AUTO_CLOSE int parent = open(above, O_PATH | O_DIRECTORY);
    if (parent < 0 && errno == ENOENT && gb_make_directories(above, 0755))
        parent = open(above, O_PATH | O_DIRECTORY);
    GB_AUTO_CLOSE int fd = parent < 0 ? -1 : openat(parent, temporary, CREATE, 0644);
    if (fd < 0)
        return false;
    return (set_asked_mode(self, fd) && gb_fs_flush(self, GB_FS_READY) && receive_file(self, fd) &&
            close(gb_take_fd(&fd)) == 0 && renameat(parent, temporary, parent, name) == 0) ||
           discard(parent, temporary);
}

bool gb_fs_write(gb_fs_service *self)
{
    struct stat status;
    return lstat(self->path, &status) == 0 ? overwrite(self) : errno == ENOENT && write_new(self);
}

/* Every path is followed from `top` a name at a time, through no link, and what is in an entry's
 * place is replaced and never written to. So nothing outside `top` can change. */
typedef struct unpacking {
    gb_fs_service *service;
    int top;
    int parent; /* of the last entry, since the next one's is mostly the same */
    char parent_path[PATH_MAX];
    char temporary[TEMPORARY_SIZE];
    gb_buffer late; /* for each directory that will be closed to its owner: its path, its mode, and
                       the path's size */
} unpacking;

static size_t parent_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) : 0;
}

static bool find_parent(unpacking *self, const char *path)
{
    size_t length = parent_length(path);
    if (self->parent >= 0 && strncmp(self->parent_path, path, length) == 0 &&
        !self->parent_path[length])
        return true;
    gb_close(&self->parent);
    gb_set_string(self->parent_path, length + 1, path);
    self->parent = gb_descend(self->top, path, length);
    return self->parent >= 0;
}

/* A directory that was there may be somebody else's, and then keeps its mode. */
static bool set_directory_mode(unpacking *self, const char *path, mode_t mode)
{
    if (!find_parent(self, path))
        return false;
    GB_AUTO_CLOSE int fd = gb_open_subdirectory(self->parent, basename(path));
    return fd >= 0 && (fchmod(fd, mode) == 0 || errno == EPERM);
}

typedef struct late_mode {
    mode_t mode;
    uint32_t path_size;
} late_mode;

static bool make_directory(unpacking *self, const char *path, mode_t mode)
{
    if ((mode & S_IRWXU) != S_IRWXU) {
        late_mode late = {mode, (uint32_t)strlen(path) + 1};
        gb_buffer_append(&self->late, path, late.path_size);
        gb_buffer_append(&self->late, &late, sizeof late);
    }
    errno = E2BIG;
    return self->late.length <= LATE_BYTES_MAX &&
           (mkdirat(self->parent, basename(path), mode | S_IRWXU) == 0 ||
            (errno == EEXIST && set_directory_mode(self, path, mode | S_IRWXU)));
}

/* Backwards, so that a directory is closed after those in it. */
static bool set_late_modes(unpacking *self)
{
    for (size_t left = self->late.length; left;) {
        late_mode late;
        memcpy(&late, self->late.data + left - sizeof late, sizeof late);
        left -= sizeof late + late.path_size;
        if (!set_directory_mode(self, self->late.data + left, late.mode))
            return gb_fs_blame(self->service, self->late.data + left);
    }
    return true;
}

/* As discard, but a later upload may have put its own file there, which stays. */
static bool discard_own(int parent, const char *name, int fd)
{
    int cause = errno;
    struct stat own, there;
    bool is_own = fstat(fd, &own) == 0 && fstatat(parent, name, &there, AT_SYMLINK_NOFOLLOW) == 0 &&
                  own.st_ino == there.st_ino;
    errno = cause;
    return is_own && discard(parent, name);
}

/* Fails with EEXIST, and takes no frame, if the name is taken. */
static bool create(unpacking *self, const gb_fs_record *entry, const char *name)
{
    const gb_fs_head *head = &entry->head;
    if (head->flags & GB_FS_HARD_LINK) {
        GB_AUTO_CLOSE int from = gb_descend(self->top, entry->target, parent_length(entry->target));
        return from >= 0 && linkat(from, basename(entry->target), self->parent, name, 0) == 0;
    }
    if (S_ISLNK(head->mode))
        return symlinkat(entry->target, self->parent, name) == 0;
    struct timespec time = {.tv_sec = head->modified_ms / 1000};
    GB_AUTO_CLOSE int fd = openat(self->parent, name, CREATE, head->mode & ACCESSPERMS);
    return fd >= 0 && ((receive_file(self->service, fd) &&
                        futimens(fd, (struct timespec[]){time, time}) == 0) ||
                       discard_own(self->parent, name, fd));
}

static bool unpack_entry(unpacking *self, const gb_fs_record *entry)
{
    const char *name = basename(entry->name);
    if (!find_parent(self, entry->name))
        return false;
    if (S_ISDIR(entry->head.mode))
        return make_directory(self, entry->name, entry->head.mode & ACCESSPERMS);
    if (create(self, entry, name))
        return true;
    if (errno != EEXIST || !create(self, entry, self->temporary))
        return false;
    bool renamed = renameat(self->parent, self->temporary, self->parent, name) == 0;
    /* A rename onto another name of the same file leaves both. */
    if (!renamed || entry->head.flags & GB_FS_HARD_LINK)
        discard(self->parent, self->temporary);
    return renamed;
}

static void release(unpacking *self)
{
    gb_close(&self->top);
    gb_close(&self->parent);
    gb_buffer_release(&self->late);
}

bool gb_fs_unpack(gb_fs_service *self)
{
    GB_CLEANUP(release) unpacking tree = {.service = self, .top = -1, .parent = -1};
    name_temporary(tree.temporary);
    if (!gb_make_directories(self->path, 0755) ||
        (tree.top = open(self->path, O_PATH | O_DIRECTORY)) < 0 || !gb_fs_flush(self, GB_FS_READY))
        return false;
    umask(0);
    for (gb_frame frame; gb_fs_await(self, &frame);) {
        gb_fs_record entry;
        if (frame.kind == GB_FS_DONE)
            return set_late_modes(&tree);
        if (frame.kind != GB_FS_ENTRY || !gb_fs_take(&frame, &entry))
            return false;
        GB_AUTO_FREE char *path = gb_copy_string(entry.name); /* to outlast the frame */
        entry.name = path;
        if (!unpack_entry(&tree, &entry))
            return gb_fs_blame(self, path);
    }
    return false;
}
