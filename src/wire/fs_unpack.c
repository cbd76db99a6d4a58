#include "wire/fs_unpack.h"

#include "base/clock.h"
#include "base/fd.h"
#include "workspace/files.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define LATE_BYTES_MAX (8 * 1024 * 1024)
#define UNFOLLOWED (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

/* In two steps, because gVisor ignores O_NOFOLLOW beside O_DIRECTORY unless O_PATH is there too. */
int gb_open_subdirectory(int parent, const char *name)
{
    GB_AUTO_CLOSE int place = openat(parent, name, UNFOLLOWED);
    return place < 0 ? -1 : openat(place, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int gb_descend(int top, const char *path, size_t length)
{
    GB_AUTO_FREE char *names = gb_copy_bytes(path, length);
    int fd = fcntl(top, F_DUPFD_CLOEXEC, 0);
    for (char *rest = length ? names : NULL; fd >= 0 && rest;) {
        GB_AUTO_CLOSE int parent = fd;
        const char *name = strsep(&rest, "/");
        fd = openat(parent, name, UNFOLLOWED);
        if (fd < 0 && errno == ENOENT && (mkdirat(parent, name, 0755) == 0 || errno == EEXIST))
            fd = openat(parent, name, UNFOLLOWED);
    }
    return fd;
}

static bool await(gb_link *link, gb_frame *frame)
{
    bool came = gb_link_await(link, frame, GB_NEVER);
    errno = EPROTO; /* also for a caller that finds the frame wrong */
    return came;
}

bool gb_fs_receive_file(gb_link *link, int fd)
{
    for (gb_frame frame; await(link, &frame);) {
        if (frame.kind != GB_FS_DATA)
            return frame.kind == GB_FS_END;
        if (!gb_write_all(fd, frame.data, frame.size))
            return false;
    }
    return false;
}

bool gb_discard(int parent, const char *name)
{
    int cause = errno;
    unlinkat(parent, name, 0);
    errno = cause;
    return false;
}

void gb_name_temporary(char name[GB_TEMPORARY_SIZE])
{
    snprintf(name, GB_TEMPORARY_SIZE, GB_STAGED_PREFIX "%08x", arc4random());
}

/* Every path is followed from `top` a name at a time, through no link, and what is in an entry's
 * place is replaced and never written to. So nothing outside `top` can change. */
typedef struct unpacking {
    gb_link *link;
    int top; /* borrowed */
    const gb_fs_watchers *watchers;
    char *at_fault;
    int parent; /* of the last entry, since the next one's is mostly the same */
    char parent_path[PATH_MAX];
    char temporary[GB_TEMPORARY_SIZE];
    gb_buffer late; /* for each directory that will be closed to its owner: its path, its mode, and
                       the path's size */
} unpacking;

static bool blame(unpacking *self, const char *path)
{
    gb_set_string(self->at_fault, PATH_MAX, path);
    return false;
}

static bool is_watched(const unpacking *self)
{
    return self->watchers && self->watchers->may_exist(self->watchers->context);
}

static void announce_directory(const unpacking *self, const char *path)
{
    if (is_watched(self))
        self->watchers->tell(self->watchers->context, path, NULL);
}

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
    announce_directory(self, self->parent_path);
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
    announce_directory(self, path);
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
            return blame(self, self->late.data + left);
    }
    return true;
}

/* As gb_discard, but a later upload may have put its own file there, which stays. */
static bool discard_own(int parent, const char *name, int fd)
{
    int cause = errno;
    struct stat own, there;
    bool is_own = fstat(fd, &own) == 0 && fstatat(parent, name, &there, AT_SYMLINK_NOFOLLOW) == 0 &&
                  own.st_ino == there.st_ino;
    errno = cause;
    return is_own && gb_discard(parent, name);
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
    GB_AUTO_CLOSE int fd = openat(self->parent, name, GB_CREATE, head->mode & ACCESSPERMS);
    return fd >= 0 && ((gb_fs_receive_file(self->link, fd) &&
                        futimens(fd, (struct timespec[]){time, time}) == 0) ||
                       discard_own(self->parent, name, fd));
}

/* Renames the temporary file, which gives watchers an event if their own kernel does it. */
static bool move_into_place(unpacking *self, const gb_fs_record *entry, bool watched)
{
    const char *name = basename(entry->name);
    if (watched)
        self->watchers->tell(self->watchers->context, entry->name, self->temporary);
    bool renamed = renameat(self->parent, self->temporary, self->parent, name) == 0 ||
                   (watched && errno == ENOENT);
    /* A rename onto another name of the same file leaves both. */
    if (!renamed || entry->head.flags & GB_FS_HARD_LINK)
        gb_discard(self->parent, self->temporary);
    if (watched) {
        /* That kernel has touched the file, or is late and may yet rename this temporary name. */
        struct timespec time = {.tv_sec = entry->head.modified_ms / 1000};
        if (renamed)
            utimensat(self->parent, name, (struct timespec[]){time, time}, AT_SYMLINK_NOFOLLOW);
        gb_name_temporary(self->temporary);
    }
    return renamed;
}

static bool unpack_entry(unpacking *self, const gb_fs_record *entry)
{
    const char *name = basename(entry->name);
    if (!find_parent(self, entry->name))
        return false;
    if (S_ISDIR(entry->head.mode))
        return make_directory(self, entry->name, entry->head.mode & ACCESSPERMS);
    if (!create(self, entry, name))
        return errno == EEXIST && create(self, entry, self->temporary) &&
               move_into_place(self, entry, is_watched(self));
    return !is_watched(self) || renameat(self->parent, name, self->parent, self->temporary) != 0 ||
           move_into_place(self, entry, true);
}

static bool names_are_clean(const gb_fs_record *entry)
{
    return gb_fs_is_clean(entry->name) &&
           (!(entry->head.flags & GB_FS_HARD_LINK) || gb_fs_is_clean(entry->target));
}

static void release(unpacking *self)
{
    gb_close(&self->parent);
    gb_buffer_release(&self->late);
}

bool gb_fs_unpack_into(gb_link *link, int top, const gb_fs_watchers *watchers,
                       char at_fault[PATH_MAX])
{
    GB_CLEANUP(release) unpacking tree = {link, top, watchers, .parent = -1};
    tree.at_fault = at_fault;
    gb_name_temporary(tree.temporary);
    gb_link_put(link, GB_FS_READY, 0, NULL, 0);
    for (gb_frame frame; await(link, &frame);) {
        gb_fs_record entry;
        if (frame.kind == GB_FS_DONE)
            return set_late_modes(&tree);
        if (frame.kind != GB_FS_ENTRY || !gb_fs_take(&frame, &entry) || !names_are_clean(&entry))
            return false;
        GB_AUTO_FREE char *path = gb_copy_string(entry.name); /* to outlast the frame */
        entry.name = path;
        if (!unpack_entry(&tree, &entry))
            return blame(&tree, path);
    }
    return false;
}
