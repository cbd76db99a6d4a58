#include "guest/fs.h"

#include "base/clock.h"
#include "base/fd.h"
#include "guest/walk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The files of /proc and /sys claim to be empty or a page long, so such a one is read to its end.
 */
#define CLAIMED_BYTES_MAX 4096
#define UNSIZED_BYTES_MAX (1024 * 1024)

#define PROGRESS_MS 1000

bool gb_fs_flush(gb_fs_service *self, uint8_t kind)
{
    if (kind)
        gb_link_put(&self->link, kind, 0, NULL, 0);
    errno = EPIPE;
    return gb_link_drain(&self->link, GB_NEVER);
}

bool gb_fs_await(gb_fs_service *self, gb_frame *frame)
{
    bool came = gb_link_await(&self->link, frame, GB_NEVER);
    errno = EPROTO; /* also for a caller that finds the frame wrong */
    return came;
}

bool gb_fs_blame(gb_fs_service *self, const char *path)
{
    GB_SET_STRING(self->at_fault, path);
    return false;
}

/* A system call is dear in a sandbox, so small frames go out together. */
static bool flush_if_full(gb_fs_service *self)
{
    return self->link.out.length < GB_CHUNK_SIZE || gb_fs_flush(self, 0);
}

gb_fs_head gb_fs_head_of(const struct stat *status)
{
    return (gb_fs_head){
        .mode = status->st_mode,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .size = (uint64_t)status->st_size,
        .modified_ms = status->st_mtim.tv_sec * 1000 + status->st_mtim.tv_nsec / 1000000,
    };
}

static bool send_entry(gb_fs_service *self, int parent, const char *name, uint32_t depth,
                       const struct stat *status)
{
    char target[PATH_MAX] = "";
    if (S_ISLNK(status->st_mode) && readlinkat(parent, name, target, sizeof target - 1) < 0)
        return false;
    gb_fs_head head = gb_fs_head_of(status);
    head.depth = depth;
    struct stat behind;
    if (*target && self->request.flags & GB_FS_DETAILED && fstatat(parent, name, &behind, 0) == 0)
        head.flags = behind.st_mode & S_IFMT;
    gb_fs_put(&self->link, GB_FS_ENTRY, &(gb_fs_record){head, depth ? name : NULL, target});
    return flush_if_full(self);
}

static bool describe(gb_fs_service *self, const char *path, bool follow)
{
    struct stat status;
    return fstatat(AT_FDCWD, path, &status, follow ? 0 : AT_SYMLINK_NOFOLLOW) == 0 &&
           send_entry(self, AT_FDCWD, path, 0, &status);
}

static bool is_regular(const struct stat *status)
{
    errno = S_ISDIR(status->st_mode) ? EISDIR : ENXIO;
    return S_ISREG(status->st_mode);
}

static bool read_to_end(int fd, gb_buffer *bytes)
{
    for (ssize_t got = 1; got; gb_buffer_commit(bytes, (size_t)got)) {
        errno = EFBIG;
        if (bytes->length > UNSIZED_BYTES_MAX ||
            (got = read(fd, gb_buffer_reserve(bytes, GB_CHUNK_SIZE), GB_CHUNK_SIZE)) < 0)
            return false;
    }
    return true;
}

/* It sends as many bytes as the file had when it was opened. */
static bool send_file(gb_fs_service *self, int fd, const char *name, uint32_t depth)
{
    GB_AUTO_BUFFER whole = {0};
    struct stat status;
    if (fstat(fd, &status) != 0 || !is_regular(&status))
        return false;
    if (status.st_size <= CLAIMED_BYTES_MAX) {
        if (!read_to_end(fd, &whole))
            return false;
        status.st_size = (off_t)whole.length;
    }
    if (!send_entry(self, -1, name, depth, &status))
        return false;
    for (ssize_t left = status.st_size, got; left; left -= got) {
        got = GB_MIN(left, GB_CHUNK_SIZE);
        errno = ESTALE; /* if it ends early */
        if (whole.length)
            gb_link_put(&self->link, GB_FS_DATA, 0, whole.data + status.st_size - left,
                        (size_t)got);
        else
            got = gb_link_put_from(&self->link, GB_FS_DATA, 0, fd, (size_t)got);
        if (got <= 0 || !flush_if_full(self))
            return false;
    }
    return true;
}

static bool stat_path(gb_fs_service *self)
{
    return describe(self, self->path, self->request.flags & GB_FS_FOLLOW);
}

static bool make_directory(gb_fs_service *self)
{
    struct stat status;
    if (!gb_make_directories(self->path, 0755) || stat(self->path, &status) != 0)
        return false;
    errno = EEXIST;
    return S_ISDIR(status.st_mode) && send_entry(self, -1, NULL, 0, &status);
}

static bool move(gb_fs_service *self)
{
    return rename(self->path, self->to) == 0 && describe(self, self->to, false);
}

static bool remove_contents(gb_fs_service *self)
{
    GB_AUTO_WALK walk = {0};
    if (!gb_walk_start(&walk, self->path))
        return false;
    for (int64_t told_at = gb_now_ms(); gb_walk_next(&walk);) {
        int flags = walk.leaving || S_ISDIR(walk.status.st_mode) ? AT_REMOVEDIR : 0;
        bool done = unlinkat(walk.parent, walk.name, flags) == 0 ||
                    (errno == ENOTEMPTY && !walk.leaving && gb_walk_enter(&walk));
        if (!done && errno != ENOENT)
            return gb_fs_blame(self, walk.path);
        if (gb_now_ms() >= told_at + PROGRESS_MS) {
            told_at = gb_now_ms();
            if (!gb_fs_flush(self, GB_FS_PROGRESS))
                return false;
        }
    }
    return !walk.failed || gb_fs_blame(self, walk.path);
}

/* Only a directory that lacks nothing else to be removed is emptied, so never a mount. */
static bool remove_path(gb_fs_service *self)
{
    struct stat status;
    if (lstat(self->path, &status) != 0)
        return false;
    if (!S_ISDIR(status.st_mode))
        return unlink(self->path) == 0;
    return rmdir(self->path) == 0 || (errno == ENOTEMPTY && self->request.flags & GB_FS_RECURSIVE &&
                                      gb_fs_is_clean(basename(self->path)) &&
                                      remove_contents(self) && rmdir(self->path) == 0);
}

/* It looks before it opens, since opening a FIFO or a device has effects of its own. */
static bool read_file(gb_fs_service *self)
{
    struct stat status;
    if (stat(self->path, &status) != 0 || !is_regular(&status))
        return false;
    GB_AUTO_CLOSE int fd = open(self->path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    return fd >= 0 && send_file(self, fd, NULL, 0);
}

static bool write_file(gb_fs_service *self)
{
    struct stat status;
    return (stat(self->path, &status) != 0 || is_regular(&status)) && gb_fs_write(self) &&
           describe(self, self->path, true);
}

/* What the user may not look at is left out. */
static bool list(gb_fs_service *self)
{
    GB_AUTO_WALK walk = {0};
    if (!gb_walk_start(&walk, self->path) || !gb_fs_flush(self, GB_FS_READY))
        return false;
    for (uint64_t count = 0; gb_walk_next(&walk) || walk.failed;) {
        self->truncated |= walk.failed;
        if (walk.failed || walk.leaving)
            continue;
        if (count++ == self->request.size || self->link.deaf) {
            self->truncated = true;
            break;
        }
        if (!send_entry(self, walk.parent, walk.name, walk.depth, &walk.status) ||
            (S_ISDIR(walk.status.st_mode) && walk.depth < self->request.depth &&
             !gb_walk_enter(&walk)))
            self->truncated |= errno != ENOENT;
    }
    return true;
}

/* What goes during the walk is left out, and so is whatever is no file, directory or link. */
static bool pack_entry(gb_fs_service *self, gb_walk *walk)
{
    mode_t mode = walk->status.st_mode;
    if (S_ISREG(mode)) {
        GB_AUTO_CLOSE int fd =
            openat(walk->parent, walk->name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_NOFOLLOW);
        return fd < 0 ? errno == ENOENT : send_file(self, fd, walk->name, walk->depth);
    }
    return (!S_ISDIR(mode) && !S_ISLNK(mode)) ||
           (send_entry(self, walk->parent, walk->name, walk->depth, &walk->status) &&
            (!S_ISDIR(mode) || gb_walk_enter(walk))) ||
           errno == ENOENT;
}

static bool pack(gb_fs_service *self)
{
    GB_AUTO_WALK walk = {0};
    if (!gb_walk_start(&walk, self->path) || !gb_fs_flush(self, GB_FS_READY))
        return false;
    while (gb_walk_next(&walk))
        if (!walk.leaving && !pack_entry(self, &walk))
            return gb_fs_blame(self, walk.path);
    return !walk.failed || gb_fs_blame(self, walk.path);
}

static bool (*const operations[GB_FS_OPERATION_COUNT])(gb_fs_service *self) = {
    [GB_FS_STAT] = stat_path,      [GB_FS_MKDIR] = make_directory,
    [GB_FS_MOVE] = move,           [GB_FS_REMOVE] = remove_path,
    [GB_FS_READ] = read_file,      [GB_FS_WRITE] = write_file,
    [GB_FS_LIST] = list,           [GB_FS_PACK] = pack,
    [GB_FS_UNPACK] = gb_fs_unpack, [GB_FS_WATCH] = gb_fs_watch,
};

void gb_fs_serve(int socket, gb_fs_become *become, const void *context)
{
    gb_fs_service self = {.link = gb_link_over(socket, GB_CHUNK_SIZE)};
    gb_fs_record request;
    gb_frame frame;
    if (!gb_fs_await(&self, &frame))
        return;
    bool named = frame.kind == GB_FS_USER;
    GB_AUTO_FREE char *user = gb_copy_bytes(frame.data, named ? frame.size : 0);
    if ((named && !gb_fs_await(&self, &frame)) || !gb_fs_take(&frame, &request) ||
        request.head.number >= GB_FS_OPERATION_COUNT)
        return;
    self.request = request.head;
    GB_SET_STRING(self.path, request.name);
    GB_SET_STRING(self.to, request.target);
    if (!become(context, user, request.head.flags & GB_FS_PRIVILEGED)) {
        errno = GB_FS_NO_SUCH_USER;
    } else if (operations[request.head.number](&self)) {
        gb_link_put_number(&self.link, GB_FS_DONE, 0, self.truncated);
        gb_fs_flush(&self, 0);
        return;
    }
    gb_fs_put(&self.link, GB_FS_FAILED,
              &(gb_fs_record){.head.number = (uint32_t)errno, .name = self.at_fault});
    gb_fs_flush(&self, 0);
    /* To close on a worker that is still sending could lose the reason on its way. */
    if (request.head.number == GB_FS_WRITE || request.head.number == GB_FS_UNPACK)
        while (gb_fs_await(&self, &frame))
            continue;
}
