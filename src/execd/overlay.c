#include "execd/overlay.h"

#include "base/error.h"
#include "base/fd.h"
#include "wire/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define VOLUME "volume"
#define MERGED "merged"

/* Each option is named, so that the kernel's own defaults play no part. */
#define WRITABLE_OPTIONS                                                                           \
    ",upperdir=" VOLUME "/" GB_VOLUME_UPPER ",workdir=" VOLUME "/" GB_VOLUME_WORK                  \
    ",redirect_dir=on,index=off,metacopy=off"

typedef struct job {
    int (*work)(const struct job *self); /* returns a descriptor, or sets errno */
    const int *layers;
    size_t count;
    int mount, holder;
    int result, cause;
} job;

static void *run_job(void *argument)
{
    job *self = argument;
    self->result = self->work(self);
    self->cause = errno;
    return NULL;
}

static bool run_in_thread(job self, int *result)
{
    pthread_t thread;
    if ((errno = pthread_create(&thread, NULL, run_job, &self)) != 0)
        return false;
    pthread_join(thread, NULL);
    *result = self.result;
    errno = self.cause;
    return *result >= 0;
}

int gb_mount_new_tmpfs(void)
{
    GB_AUTO_CLOSE int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
    bool made = context >= 0 && fsconfig(context, FSCONFIG_SET_STRING, "mode", "755", 0) == 0 &&
                fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0;
    return made ? fsmount(context, FSMOUNT_CLOEXEC, 0) : -1;
}

static bool attach(int tree, const char *path)
{
    return move_mount(tree, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) == 0;
}

/* Leaves the thread standing in `tree`, in a new namespace that passes no mount to the host. */
static bool enter(int tree)
{
    return unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0 &&
           attach(tree, "/") && fchdir(tree) == 0;
}

static int copy_tree(int directory, const char *path)
{
    return open_tree(directory, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
}

/* overlayfs mounts read-only, and reports success, if it cannot use its work directory. */
static bool is_writable(const char *path)
{
    struct statvfs status;
    errno = EROFS;
    return statvfs(path, &status) == 0 && !(status.f_flag & ST_RDONLY);
}

static int stack(const job *self)
{
    GB_AUTO_CLOSE int stage = gb_mount_new_tmpfs();
    GB_AUTO_BUFFER options = {0};
    bool writable = self->mount >= 0;
    bool ready = stage >= 0 && enter(stage) && mkdir(MERGED, 0) == 0 &&
                 (!writable || (mkdir(VOLUME, 0) == 0 && attach(self->mount, VOLUME)));
    for (size_t i = 0; ready && i < self->count; i++) {
        GB_AUTO_FREE char *name = gb_format("%zu", i);
        gb_buffer_printf(&options, "%s%s", i ? ":" : "lowerdir=", name);
        ready = mkdir(name, 0) == 0 && attach(self->layers[i], name);
    }
    gb_buffer_append_text(&options, writable ? WRITABLE_OPTIONS : ",redirect_dir=nofollow");
    unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOATIME | (writable ? 0 : MS_RDONLY);
    return ready && mount("overlay", MERGED, "overlay", flags, options.data) == 0 &&
                   (!writable || is_writable(MERGED))
               ? copy_tree(AT_FDCWD, MERGED)
               : -1;
}

bool gb_overlay_mount(const int *layers, size_t count, int volume, int *mount, gb_error *err)
{
    return run_in_thread((job){stack, layers, count, .mount = volume}, mount) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL,
                         "cannot stack the image, which needs the overlayfs of Linux 5.19 "
                         "(try `modprobe overlay`)");
}

static int hold(const job *self)
{
    return enter(self->mount) ? open("/proc/thread-self/ns/mnt", O_RDONLY | O_CLOEXEC) : -1;
}

bool gb_mount_hold(int mount, int *holder, gb_error *err)
{
    return run_in_thread((job){hold, .mount = mount}, holder) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot keep a sandbox's root");
}

static int copy_held(const job *self)
{
    return unshare(CLONE_FS) == 0 && setns(self->holder, CLONE_NEWNS) == 0
               ? copy_tree(self->mount, "")
               : -1;
}

bool gb_mount_copy(int mount, int holder, int *copy, gb_error *err)
{
    return run_in_thread((job){copy_held, .mount = mount, .holder = holder}, copy) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot mount a sandbox's root");
}
