#include "guest/boot.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "images/catalog.h"
#include "wire/machine.h"
#include "wire/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/module.h>
#include <net/if.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>

#define ROOT "/image"
#define SHARE "/" GB_MACHINE_SHARE "/"
#define PLAIN (MS_NOSUID | MS_NODEV)
#define CHANNEL_PATIENCE_MS 60000

typedef struct mount_point {
    const char *source, *path, *type;
    unsigned long flags;
    const char *options;
} mount_point;

static const mount_point early_mounts[] = {
    {"dev", "/dev", "devtmpfs", 0, NULL},
    {"cgroup", GB_MACHINE_CGROUPS, "cgroup2", 0, "favordynmods"},
    {GB_MACHINE_SHARE, SHARE, "virtiofs", PLAIN | MS_NOATIME, NULL},
};

static const mount_point flat_image = {"/dev/vda", ROOT, "erofs", PLAIN | MS_RDONLY, NULL};
static const mount_point layered_image[] = {
    {SHARE GB_MACHINE_IMAGE, ROOT, NULL, MS_BIND, NULL},
    {NULL, ROOT, NULL, MS_REMOUNT | MS_BIND | PLAIN | MS_RDONLY, NULL},
};

static const mount_point mounts[] = {
    {SHARE GB_VOLUME_WORKSPACE, ROOT "/workspace", NULL, MS_BIND, NULL},
    {SHARE GB_VOLUME_TMP, ROOT "/tmp", NULL, MS_BIND, NULL},
    {"proc", ROOT "/proc", "proc", PLAIN | MS_NOEXEC, "hidepid=invisible"},
    {"sys", ROOT "/sys", "sysfs", PLAIN | MS_NOEXEC | MS_RDONLY, NULL},
    {"tmpfs", ROOT "/run/glovebox", "tmpfs", PLAIN, "mode=755"},
    {"tmpfs", ROOT "/dev", "tmpfs", MS_NOSUID, "mode=755"},
    {"tmpfs", ROOT "/dev/shm", "tmpfs", PLAIN, "mode=1777,size=100%"},
    {"devpts", ROOT "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "ptmxmode=666,mode=620"},
};

static const struct {
    const char *path;
    unsigned major, minor;
} devices[] = {
    {ROOT "/dev/null", 1, 3},   {ROOT "/dev/zero", 1, 5},    {ROOT "/dev/full", 1, 7},
    {ROOT "/dev/random", 1, 8}, {ROOT "/dev/urandom", 1, 9}, {ROOT "/dev/tty", 5, 0},
};

static const char *const links[][2] = {
    {"pts/ptmx", ROOT "/dev/ptmx"},          {"/proc/self/fd", ROOT "/dev/fd"},
    {"/proc/self/fd/0", ROOT "/dev/stdin"},  {"/proc/self/fd/1", ROOT "/dev/stdout"},
    {"/proc/self/fd/2", ROOT "/dev/stderr"},
};

static const char *const settings[][2] = {
    {"/proc/sys/kernel/hostname", GB_SANDBOX_HOSTNAME},
    {"/proc/sys/kernel/modules_disabled", "1"},
    {"/proc/sys/kernel/modprobe", "\n"},
    {"/proc/sys/kernel/threads-max", "16384"}, /* so that pids_max is always reached first */
    /* Taking too much is then a kill with a reason, and no failed allocation. */
    {"/proc/sys/vm/overcommit_memory", "1"},
    /* Only pages written through a mapping are ever dirty. These send them to the host promptly. */
    {"/proc/sys/vm/dirty_expire_centisecs", "10"},
    {"/proc/sys/vm/dirty_writeback_centisecs", "10"},
};

static bool load_modules(gb_error *err)
{
    GB_CLEANUP(globfree) glob_t found = {0};
    glob("/" GB_MACHINE_MODULES "/*", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        GB_AUTO_CLOSE int module = open(found.gl_pathv[i], O_RDONLY | O_CLOEXEC);
        bool plain = strcmp(strrchr(found.gl_pathv[i], '.'), ".ko") == 0;
        if (syscall(SYS_finit_module, module, "", plain ? 0 : MODULE_INIT_COMPRESSED_FILE) != 0)
            return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot load %s; is it this kernel's?",
                                 found.gl_pathv[i]);
        unlink(found.gl_pathv[i]);
    }
    return true;
}

static bool mount_all(const mount_point *points, size_t count, gb_error *err)
{
    for (const mount_point *at = points; at < points + count; at++)
        if ((mkdir(at->path, 0755) != 0 && errno != EEXIST) ||
            mount(at->source, at->path, at->type, at->flags, at->options) != 0)
            return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot mount %s", at->path);
    return true;
}

static bool mount_image(gb_error *err)
{
    return access(SHARE GB_MACHINE_IMAGE, F_OK) == 0
               ? mount_all(layered_image, GB_COUNT(layered_image), err)
               : mount_all(&flat_image, 1, err);
}

static bool make_tree(gb_error *err)
{
    umask(0);
    if (!mount_all(early_mounts, GB_COUNT(early_mounts), err) || !mount_image(err) ||
        !mount_all(mounts, GB_COUNT(mounts), err))
        return false;
    for (size_t i = 0; i < GB_COUNT(devices); i++)
        if (mknod(devices[i].path, S_IFCHR | 0666, makedev(devices[i].major, devices[i].minor)))
            return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make %s", devices[i].path);
    for (size_t i = 0; i < GB_COUNT(links); i++)
        if (symlink(links[i][0], links[i][1]) != 0)
            return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make %s", links[i][1]);
    return true;
}

/* The port, or -1 until it exists and the host has connected it. */
static int try_channel(void)
{
    GB_CLEANUP(globfree) glob_t found = {0};
    if (glob("/dev/vport*p1", 0, NULL, &found) != 0)
        return -1;
    GB_AUTO_CLOSE int port = open(found.gl_pathv[0], O_RDWR | O_NONBLOCK | O_CLOEXEC);
    struct pollfd watch = {.fd = port, .events = POLLOUT};
    return poll(&watch, 1, 0) == 1 && watch.revents == POLLOUT ? gb_take_fd(&port) : -1;
}

static bool open_channel(gb_error *err)
{
    int64_t deadline = gb_now_ms() + CHANNEL_PATIENCE_MS;
    GB_AUTO_CLOSE int port = -1;
    while ((port = try_channel()) < 0 && gb_now_ms() < deadline)
        usleep(1000); /* Neither step raises an event that could be awaited without udev. */
    return dup2(port, STDIN_FILENO) == STDIN_FILENO ||
           GB_FAIL(err, GB_INTERNAL, "the channel did not appear");
}

static bool enter_image(gb_error *err)
{
    return (chdir(ROOT) == 0 && mount(".", "/", NULL, MS_MOVE, NULL) == 0 && chroot(".") == 0) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot enter the image");
}

static bool raise_loopback(void)
{
    GB_AUTO_CLOSE int any = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    return ioctl(any, SIOCSIFFLAGS, &request) == 0;
}

/* The machine's clock chip counts whole seconds, but the host stamps the files. A guest that ran
 * behind it would find its own new files in the future. */
static bool take_time_from_host(void)
{
    struct stat stamped;
    return utimensat(AT_FDCWD, "/tmp", NULL, 0) == 0 && stat("/tmp", &stamped) == 0 &&
           clock_settime(CLOCK_REALTIME, &stamped.st_ctim) == 0;
}

static bool configure(gb_error *err)
{
    for (size_t i = 0; i < GB_COUNT(settings); i++)
        if (!gb_write_file(AT_FDCWD, settings[i][0], settings[i][1], 0))
            return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot set %s", settings[i][0]);
    return (setrlimit(RLIMIT_NOFILE, &(struct rlimit){8192, 8192}) == 0 &&
            setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0 && raise_loopback() &&
            take_time_from_host()) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot configure the machine");
}

bool gb_guest_boot(gb_machine *machine, gb_error *err)
{
    return load_modules(err) && make_tree(err) && open_channel(err) &&
           gb_machine_open(SHARE, machine, err) && enter_image(err) && configure(err);
}
