/* Checks of the kernel. Each tries the feature, since a container can withhold any of them. */
#include "cli/host/checks.h"

#include "base/error.h"
#include "base/fd.h"
#include "process/tool.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <linux/magic.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <string.h>
#include <sys/fanotify.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#define CGROUPS "/sys/fs/cgroup"

static bool check_root(gb_host_report *report, gb_error *err)
{
    (void)report;
    return geteuid() == 0 || GB_FAIL(err, GB_CONFIGURATION, "this is user %u", geteuid());
}

static bool check_version(gb_host_report *report, gb_error *err)
{
    struct utsname system = {0};
    uname(&system);
    gb_buffer_printf(&report->found, "Linux %s", system.release);
    return strverscmp(system.release, "5.11") >= 0 ||
           GB_FAIL(err, GB_CONFIGURATION, "Linux %s is too old", system.release);
}

static bool is_filesystem(const char *path, long type)
{
    struct statfs status;
    return statfs(path, &status) == 0 && status.f_type == type;
}

/* In version 2 the freezer is built in, and is no controller. */
static bool check_cgroups_v2(gb_error *err)
{
    static const char *const needed[] = {"cpu", "memory", "pids"};
    GB_AUTO_BUFFER text = {0};
    if (access(CGROUPS, W_OK) != 0 ||
        !gb_read_file(AT_FDCWD, CGROUPS "/cgroup.controllers", 4096, &text))
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot use " CGROUPS);
    GB_AUTO_STRINGS present = {0};
    for (char *rest = text.data, *word; (word = strsep(&rest, " \n"));)
        gb_strings_add(&present, word);
    for (size_t i = 0; i < GB_COUNT(needed); i++)
        if (!gb_strings_contain(&present, needed[i]))
            return GB_FAIL(err, GB_CONFIGURATION, "the %s controller is missing", needed[i]);
    return true;
}

static bool check_cgroups_v1(gb_error *err)
{
    static const char *const needed[] = {"cpu", "cpuacct", "memory", "pids", "freezer"};
    for (size_t i = 0; i < GB_COUNT(needed); i++) {
        GB_AUTO_FREE char *path = gb_format(CGROUPS "/%s", needed[i]);
        if (!is_filesystem(path, CGROUP_SUPER_MAGIC))
            return GB_FAIL(err, GB_CONFIGURATION, "the %s controller is missing", needed[i]);
        if (access(path, W_OK) != 0)
            return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot use %s", path);
    }
    return true;
}

static bool check_cgroups(gb_host_report *report, gb_error *err)
{
    bool unified = is_filesystem(CGROUPS, CGROUP2_SUPER_MAGIC);
    gb_buffer_printf(&report->found, "version %d, with cpu, memory, pids and freezer",
                     unified ? 2 : 1);
    return unified ? check_cgroups_v2(err) : check_cgroups_v1(err);
}

static bool check_loop(gb_host_report *report, gb_error *err)
{
    (void)report;
    GB_AUTO_CLOSE int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    int number = control < 0 ? -1 : ioctl(control, LOOP_CTL_GET_FREE);
    if (number < 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot use /dev/loop-control");
    GB_AUTO_FREE char *path = gb_format("/dev/loop%d", number);
    return access(path, R_OK | W_OK) == 0 ||
           GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot use %s", path);
}

static bool can_mount(const char *type, gb_error *err)
{
    GB_AUTO_CLOSE int context = fsopen(type, FSOPEN_CLOEXEC);
    return context >= 0 || GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot mount %s", type);
}

static bool check_ext4(gb_host_report *report, gb_error *err)
{
    (void)report;
    return can_mount("ext4", err);
}

static bool check_erofs(gb_host_report *report, gb_error *err)
{
    (void)report;
    return can_mount("erofs", err);
}

/* Trying this would take a mounted image, so the version stands in for it. */
static bool check_id_mapping(gb_host_report *report, gb_error *err)
{
    (void)report;
    struct utsname system = {0};
    uname(&system);
    return strverscmp(system.release, "5.19") >= 0 ||
           GB_FAIL(err, GB_CONFIGURATION, "Linux %s cannot map the owners of an image's files",
                   system.release);
}

static bool check_user_namespaces(gb_host_report *report, gb_error *err)
{
    (void)report;
    static const char *const argv[] = {"true", NULL};
    return gb_host_tool_run(&(gb_host_tool){.argv = argv, .namespaces = CLONE_NEWUSER}, err) ||
           GB_WRAP(err, "in a new user namespace");
}

static bool check_fanotify(gb_host_report *report, gb_error *err)
{
    (void)report;
    GB_AUTO_CLOSE int group =
        fanotify_init(FAN_CLOEXEC | FAN_REPORT_DFID_NAME | FAN_UNLIMITED_QUEUE, O_RDONLY);
    return group >= 0 || GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot watch files");
}

static bool check_seccomp(gb_host_report *report, gb_error *err)
{
    (void)report;
    uint32_t action = SECCOMP_RET_KILL_PROCESS;
    return syscall(SYS_seccomp, SECCOMP_GET_ACTION_AVAIL, 0, &action) == 0 ||
           GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot filter system calls");
}

const gb_host_check gb_kernel_checks[] = {
    {"root", check_root, .remedy = "run this, and the server, with sudo"},
    {"kernel", check_version, .remedy = "boot Linux 5.11 or later"},
    {"cgroups", check_cgroups,
     "mount cgroups writable at " CGROUPS ", and boot without cgroup_disable", .needs_root = true},
    {"loop devices", check_loop, "run `modprobe loop`; a container needs the host's /dev",
     .needs_root = true},
    {"ext4", check_ext4, "run `modprobe ext4`; a container needs CAP_SYS_ADMIN",
     .needs_root = true},
    {"erofs", check_erofs,
     "run `modprobe erofs`, or boot a kernel with CONFIG_EROFS_FS; a container needs CAP_SYS_ADMIN",
     .needs_root = true},
    {"id-mapped mounts", check_id_mapping, "sandboxes run without them; Linux 5.19 has them",
     .is_advice = true},
    {"user namespaces", check_user_namespaces,
     "run `sysctl user.max_user_namespaces=16384`, and do not run in a chroot", .needs_root = true},
    {"fanotify", check_fanotify,
     "boot a kernel with CONFIG_FANOTIFY; a container needs CAP_SYS_ADMIN", .needs_root = true},
    {"seccomp", check_seccomp, .remedy = "boot a kernel with CONFIG_SECCOMP_FILTER"},
    {0},
};
