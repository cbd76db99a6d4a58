#include "guest/writes.h"

#include "base/fd.h"
#include "wire/fs_unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#define REPLACED_FILE_BYTES_MAX (1 << 20)
#define REPLACED_BYTES_MAX (16 << 20)
#define SPARE_FACTOR 8 /* so many times what may be kept must be free on the volume */

void gb_writes_open(gb_writes *writes, gb_relay *relay, uint32_t id)
{
    int ends[2];
    bool made = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) == 0;
    gb_link_put_number(relay->channel, GB_CHANNEL_OPENED, id, made ? 0 : (uint32_t)errno);
    if (!made)
        return;
    gb_link_release(&writes->keeper);
    writes->keeper = gb_link_over(ends[1], GB_CHUNK_SIZE);
    gb_relay_add(relay, id, ends[0], GB_STREAM_SOCKET, 0);
}

static void forget_oldest(gb_writes *writes)
{
    gb_replaced_file *oldest = writes->replaced;
    writes->bytes -= oldest->size;
    gb_close(&oldest->fd);
    free(oldest->path);
    memmove(oldest, oldest + 1, --writes->count * sizeof *oldest);
}

void gb_writes_forget(gb_writes *writes)
{
    while (writes->count)
        forget_oldest(writes);
}

static void keep(gb_writes *writes, const char *path, int *fd, off_t size)
{
    struct statfs volume;
    if (statfs(".", &volume) != 0 || volume.f_ffree / SPARE_FACTOR < GB_REPLACED_FILES_MAX ||
        volume.f_bavail * (uint64_t)volume.f_bsize / SPARE_FACTOR < REPLACED_BYTES_MAX) {
        gb_writes_forget(writes);
        return;
    }
    while (writes->count == GB_REPLACED_FILES_MAX || writes->bytes + size > REPLACED_BYTES_MAX)
        forget_oldest(writes);
    writes->replaced[writes->count++] =
        (gb_replaced_file){gb_copy_string(path), gb_take_fd(fd), size};
    writes->bytes += size;
}

/* Opens nothing but a regular file. */
static int open_file(int parent, const char *name, int access, struct stat *status)
{
    return fstatat(parent, name, status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status->st_mode)
               ? openat(parent, name, access | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
               : -1;
}

/* To set this time alone is IN_MODIFY, and to set both is IN_ATTRIB. */
static void touch(int fd)
{
    futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {.tv_nsec = UTIME_NOW}});
}

/* A file is opened for writing only so that closing it is IN_CLOSE_WRITE. */
static bool replace(gb_writes *writes, int parent, const char *path, const char *temporary)
{
    const char *name = basename(path);
    struct stat old, new;
    GB_AUTO_CLOSE int replaced = open_file(parent, name, O_RDONLY, &old);
    __attribute__((unused)) GB_AUTO_CLOSE int replaced_writer =
        replaced < 0 ? -1 : open_file(parent, name, O_WRONLY, &new);
    bool renamed = renameat(parent, temporary, parent, name) == 0;
    if (!renamed && errno != ENOENT) /* which says that the keeper could wait no longer */
        return false;
    GB_AUTO_CLOSE int written = open_file(parent, name, O_WRONLY, &new);
    if (written < 0)
        written = open_file(parent, name, O_RDONLY, &new);
    touch(written);
    for (size_t i = 0; i < writes->count; i++)
        if (strcmp(writes->replaced[i].path, path) == 0)
            touch(writes->replaced[i].fd);
    if (!renamed || replaced < 0)
        return renamed;
    fchmod(replaced, old.st_mode); /* IN_ATTRIB, as Linux raises for a name that is lost */
    if (old.st_nlink == 1) {
        touch(replaced);
        if (old.st_size <= REPLACED_FILE_BYTES_MAX)
            keep(writes, path, &replaced, old.st_size);
    }
    return true;
}

static bool perform(gb_writes *writes, const gb_fs_record *request)
{
    const char *path = request->name, *slash = strrchr(path, '/');
    size_t length = !*request->target ? strlen(path) : slash ? (size_t)(slash - path) : 0;
    GB_AUTO_CLOSE int workspace = open(".", O_PATH | O_CLOEXEC);
    GB_AUTO_CLOSE int directory = gb_descend(workspace, path, length);
    return directory >= 0 &&
           (!*request->target || replace(writes, directory, path, request->target));
}

/* Only the effective ids change, so the user's processes still cannot signal the guest. */
static bool perform_as(gb_writes *writes, uid_t user, const gb_fs_record *request)
{
    uid_t own_user = geteuid();
    gid_t own_group = getegid();
    bool done = setegid(user) == 0 && seteuid(user) == 0 && perform(writes, request);
    if (seteuid(own_user) != 0 || setegid(own_group) != 0 || prctl(PR_SET_DUMPABLE, 0) != 0)
        abort();
    return done;
}

void gb_writes_watch(gb_writes *writes, gb_watches *watches)
{
    writes->slot = gb_link_watch_in(&writes->keeper, true, watches);
}

void gb_writes_serve(gb_writes *writes, uid_t user, const gb_watches *watches)
{
    gb_link *keeper = &writes->keeper;
    if (!gb_watched(watches, writes->slot))
        return;
    gb_link_fill(keeper);
    gb_fs_record request;
    for (gb_frame frame; gb_link_next(keeper, &frame) && gb_fs_take(&frame, &request);)
        gb_link_put_number(keeper, GB_FS_DONE, 0, perform_as(writes, user, &request));
    gb_link_flush(keeper);
    if (keeper->ended)
        gb_link_release(keeper);
}
