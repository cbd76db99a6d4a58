/* Writing a file and unpacking a tree. An upload that is cut short leaves no part of a file. */
#include "base/fd.h"
#include "guest/fs.h"
#include "wire/fs_unpack.h"
#include "workspace/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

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
        !gb_fs_receive_file(&self->link, spool))
        return false;
    GB_AUTO_CLOSE int fd = open(self->path, O_WRONLY | O_CREAT | O_NONBLOCK | O_NOCTTY, 0644);
    return fd >= 0 && (!privileged || fchown(fd, geteuid(), getegid()) == 0) &&
           set_asked_mode(self, fd) && copy_over(spool, fd);
}

/* The file gets its name once it is whole, so a failure never removes another upload's file. */
static bool write_new(gb_fs_service *self)
{
    char temporary[GB_TEMPORARY_SIZE];
    gb_name_temporary(temporary);
    const char *name = basename(self->path);
    GB_AUTO_FREE char *above = gb_copy_bytes(self->path, (size_t)(name - self->path));
    GB_AUTO_CLOSE int parent = open(above, O_PATH | O_DIRECTORY);
    if (parent < 0 && errno == ENOENT && gb_make_directories(above, 0755))
        parent = open(above, O_PATH | O_DIRECTORY);
    GB_AUTO_CLOSE int fd = parent < 0 ? -1 : openat(parent, temporary, GB_CREATE, 0644);
    if (fd < 0)
        return false;
    return (set_asked_mode(self, fd) && gb_fs_flush(self, GB_FS_READY) &&
            gb_fs_receive_file(&self->link, fd) && close(gb_take_fd(&fd)) == 0 &&
            renameat(parent, temporary, parent, name) == 0) ||
           gb_discard(parent, temporary);
}

bool gb_fs_write(gb_fs_service *self)
{
    struct stat status;
    return lstat(self->path, &status) == 0 ? overwrite(self) : errno == ENOENT && write_new(self);
}

bool gb_fs_unpack(gb_fs_service *self)
{
    GB_AUTO_CLOSE int top =
        gb_make_directories(self->path, 0755) ? open(self->path, O_PATH | O_DIRECTORY) : -1;
    umask(0);
    return top >= 0 && gb_fs_unpack_into(&self->link, top, NULL, self->at_fault);
}
