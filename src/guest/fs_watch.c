/* Reporting what inotify says of a file, a directory or a tree. */
#include "base/fd.h"
#include "base/memory.h"
#include "guest/fs.h"
#include "guest/walk.h"
#include "workspace/files.h"

#include <errno.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#define ARRIVED (IN_CREATE | IN_MOVED_TO)
#define LEFT (IN_DELETE | IN_MOVED_FROM)
#define TOP_LEFT (IN_DELETE_SELF | IN_MOVE_SELF)
#define EVENTS (ARRIVED | LEFT | TOP_LEFT | IN_MODIFY | IN_ONLYDIR)

typedef struct directory {
    int watch;
    char *path; /* from the top */
} directory;

typedef struct watcher {
    gb_fs_service *service;
    int events;
    char top[PATH_MAX];
    const char *only; /* the name in `top` of the file that is watched, or NULL */
    bool recursive, ended;
    directory directories[GB_FS_WATCHES_MAX]; /* the top is first */
    size_t count;
} watcher;

static char *join(const char *above, const char *name)
{
    return gb_format("%s%s%s", above, *above && *name ? "/" : "", name);
}

static void report(const watcher *self, gb_change_kind change, const char *path)
{
    if (strlen(path) >= PATH_MAX ||
        strncmp(basename(path), GB_STAGED_PREFIX, strlen(GB_STAGED_PREFIX)) == 0)
        return;
    gb_fs_record record = {.name = path};
    GB_AUTO_FREE char *whole = join(self->top, self->only ? self->only : path);
    struct stat status;
    if (self->service->request.flags & GB_FS_DETAILED && change != GB_DELETED &&
        lstat(whole, &status) == 0)
        record.head = gb_fs_head_of(&status);
    record.head.number = change;
    gb_fs_put(&self->service->link, GB_FS_CHANGE, &record);
}

static directory *find(watcher *self, int watch)
{
    for (size_t i = 0; i < self->count; i++)
        if (self->directories[i].watch == watch)
            return &self->directories[i];
    return NULL;
}

static bool add(watcher *self, const char *path)
{
    GB_AUTO_FREE char *whole = join(self->top, path);
    errno = EMLINK;
    int watch = self->count == GB_FS_WATCHES_MAX
                    ? -1
                    : inotify_add_watch(self->events, whole, EVENTS | (*path ? IN_DONT_FOLLOW : 0));
    if (watch >= 0 && !find(self, watch))
        self->directories[self->count++] = (directory){watch, gb_copy_string(path)};
    return watch >= 0;
}

/* What has gone, or is closed to the user, is not watched. */
static bool is_out_of_reach(void)
{
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EACCES;
}

/* What a new directory holds may have come before its watch, so that is reported too. */
static bool add_beneath(watcher *self, const char *path)
{
    GB_AUTO_FREE char *whole = join(self->top, path);
    GB_AUTO_WALK walk = {0};
    if (!gb_walk_start(&walk, whole))
        return is_out_of_reach();
    while (gb_walk_next(&walk) || walk.failed) {
        if (walk.failed || walk.leaving)
            continue;
        GB_AUTO_FREE char *found = join(path, walk.path);
        if (S_ISDIR(walk.status.st_mode) && !(add(self, found) && gb_walk_enter(&walk)) &&
            !is_out_of_reach())
            return false;
        if (*path)
            report(self, GB_CREATED, found);
        if (self->service->link.out.length >= GB_CHUNK_SIZE && !gb_fs_flush(self->service, 0))
            return false;
    }
    return true;
}

static void forget_tree(watcher *self, const char *path)
{
    size_t length = strlen(path);
    for (size_t i = self->count; i-- > 1;) {
        directory *each = &self->directories[i];
        if (strncmp(each->path, path, length) == 0 && strchr("/", each->path[length])) {
            inotify_rm_watch(self->events, each->watch);
            free(GB_TAKE(each->path));
            *each = self->directories[--self->count];
        }
    }
}

static bool take_event(watcher *self, const struct inotify_event *event)
{
    const directory *where = find(self, event->wd);
    if (event->mask & IN_Q_OVERFLOW) {
        errno = EOVERFLOW;
        return false;
    }
    if (where == self->directories && event->mask & TOP_LEFT) {
        report(self, GB_DELETED, "");
        self->ended = true;
    }
    if (!where || !event->len || (self->only && strcmp(event->name, self->only) != 0))
        return true;
    GB_AUTO_FREE char *path = join(where->path, self->only ? "" : event->name);
    if (event->mask & (ARRIVED | LEFT | IN_MODIFY))
        report(self,
               event->mask & ARRIVED ? GB_CREATED
               : event->mask & LEFT  ? GB_DELETED
                                     : GB_MODIFIED,
               path);
    if (!self->recursive || !(event->mask & IN_ISDIR))
        return true;
    if (event->mask & LEFT)
        forget_tree(self, path);
    return !(event->mask & ARRIVED) ||
           (add(self, path) ? add_beneath(self, path) : is_out_of_reach());
}

/* A file is watched through its directory, so that the watch outlasts its being replaced. */
static bool start(watcher *self)
{
    struct stat status;
    if (!realpath(self->service->path, self->top) || stat(self->top, &status) != 0)
        return false;
    if (!S_ISDIR(status.st_mode)) {
        char *name = basename(self->top);
        self->only = gb_copy_string(name);
        *name = '\0';
    }
    self->recursive = !self->only && self->service->request.flags & GB_FS_RECURSIVE;
    self->events = inotify_init1(IN_CLOEXEC);
    return self->events >= 0 && add(self, "") && (!self->recursive || add_beneath(self, ""));
}

bool gb_fs_watch(gb_fs_service *service)
{
    static watcher self;
    self.service = service;
    if (!start(&self) || !gb_fs_flush(service, GB_FS_READY))
        return false;
    while (!self.ended) {
        _Alignas(struct inotify_event) char block[16 * 1024];
        struct pollfd waits[] = {{self.events, POLLIN, 0}, {service->link.fd, POLLIN, 0}};
        if (TEMP_FAILURE_RETRY(poll(waits, GB_COUNT(waits), -1)) < 0 || waits[1].revents)
            return false;
        ssize_t got = read(self.events, block, sizeof block);
        for (ssize_t offset = 0; offset < got && !self.ended;) {
            const struct inotify_event *event = (const void *)(block + offset);
            offset += (ssize_t)(sizeof *event + event->len);
            if (!take_event(&self, event))
                return false;
        }
        if (got < 0 || !gb_fs_flush(service, 0))
            return false;
    }
    return true;
}
