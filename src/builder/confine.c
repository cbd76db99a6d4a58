#include "builder/confine.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "process/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define JAIL "jail"

static bool bind_directory(const gb_bind *bind)
{
    GB_AUTO_FREE char *place = gb_format(JAIL "%s", bind->inside);
    unsigned long limits = MS_NOSUID | MS_NODEV | (bind->writable ? 0 : MS_RDONLY);
    return gb_make_directories(place, 0755) &&
           mount(bind->host, place, NULL, MS_BIND | MS_REC, NULL) == 0 &&
           mount(NULL, place, NULL, MS_REMOUNT | MS_BIND | limits, NULL) == 0;
}

static bool add_system(void)
{
    static const char *const paths[] = {"/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64"};
    for (size_t i = 0; i < GB_COUNT(paths); i++) {
        char target[PATH_MAX] = "";
        GB_AUTO_FREE char *place = gb_format(JAIL "%s", paths[i]);
        if (readlink(paths[i], target, sizeof target - 1) > 0
                ? symlink(target, place) != 0
                : errno != ENOENT && !bind_directory(&(gb_bind){paths[i], paths[i], false}))
            return false;
    }
    return true;
}

static bool add_devices(void)
{
    static const char *const paths[] = {"/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"};
    if (mkdir(JAIL "/dev", 0755) != 0)
        return false;
    for (size_t i = 0; i < GB_COUNT(paths); i++) {
        GB_AUTO_FREE char *place = gb_format(JAIL "%s", paths[i]);
        if (!gb_write_file(AT_FDCWD, place, "", 0644) ||
            mount(paths[i], place, NULL, MS_BIND, NULL) != 0)
            return false;
    }
    return symlink("/proc/self/fd", JAIL "/dev/fd") == 0;
}

static bool change_root(const gb_confinement *confinement)
{
    GB_AUTO_FREE char *options =
        gb_format("mode=755,size=64m,uid=%u,gid=%u", GB_CONFINED_FIRST_ID, GB_CONFINED_FIRST_ID);
    bool ok = gb_make_directories(JAIL, 0700) &&
              mount("tmpfs", JAIL, "tmpfs", MS_NOSUID | MS_NODEV, options) == 0 && add_system() &&
              add_devices() && gb_make_directories(JAIL "/tmp", 01777) &&
              bind_directory(&(gb_bind){GB_CONFINED_WORK, "/" GB_CONFINED_WORK, true}) &&
              mkdir(JAIL "/proc", 0755) == 0 &&
              mount("proc", JAIL "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0;
    for (size_t i = 0; ok && i < confinement->bind_count; i++)
        ok = bind_directory(&confinement->binds[i]);
    return ok && chdir(JAIL) == 0 && syscall(SYS_pivot_root, ".", ".") == 0 &&
           umount2(".", MNT_DETACH) == 0 && chdir("/" GB_CONFINED_WORK) == 0;
}

/* The second mount namespace is the new user namespace's, in which the kernel locks the mounts. */
static bool give_up_root(int users, bool network)
{
    return setns(users, CLONE_NEWUSER) == 0 && setgroups(0, NULL) == 0 && setresgid(0, 0, 0) == 0 &&
           setresuid(0, 0, 0) == 0 &&
           unshare(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | (network ? 0 : CLONE_NEWNET)) == 0 &&
           prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0 &&
           prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

static bool enter(const gb_confinement *confinement, int users, void *context, gb_error *err)
{
    int input = confinement->input >= 0 ? confinement->input : open("/dev/null", O_RDONLY);
    return (dup2(input, STDIN_FILENO) == STDIN_FILENO && setsid() >= 0 &&
            (!confinement->prepare || confinement->prepare(context)) && change_root(confinement) &&
            give_up_root(users, confinement->network) && close_range(3, UINT_MAX, 0) == 0) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot confine the work to a user namespace");
}

static bool watch_signals(const gb_scratch *scratch, int child, gb_error *err)
{
    struct pollfd watched[] = {{.fd = scratch->signals, .events = POLLIN},
                               {.fd = child, .events = POLLIN}};
    TEMP_FAILURE_RETRY(poll(watched, GB_COUNT(watched), -1));
    return !watched[0].revents || GB_FAIL(err, GB_INTERNAL, "interrupted");
}

static bool reap(gb_child *child, gb_error *reported, gb_error *err)
{
    int status = -1;
    gb_child_wait(child, GB_NEVER, &status);
    if (status != 1)
        return status == 0 ||
               GB_FAIL(err, GB_INTERNAL, "the confined process ended with status %d", status);
    reported->message[sizeof reported->message - 1] = '\0';
    GB_AUTO_FREE char *shown = gb_printable(reported->message);
    bool is_known = reported->status == GB_BAD_REQUEST || reported->status == GB_CONFIGURATION;
    return GB_FAIL(err, is_known ? reported->status : GB_INTERNAL, "%s", shown);
}

bool gb_confine_prepare(const gb_scratch *scratch, gb_error *err)
{
    return ((mkdirat(scratch->directory, GB_CONFINED_WORK, 0755) == 0 || errno == EEXIST) &&
            fchownat(scratch->directory, GB_CONFINED_WORK, GB_CONFINED_FIRST_ID,
                     GB_CONFINED_FIRST_ID, 0) == 0) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write in %s", scratch->path);
}

bool gb_confine_users(int *users, gb_error *err)
{
    GB_AUTO_FREE char *map = gb_format("0 %u %u\n", GB_CONFINED_FIRST_ID, GB_CONFINED_IDS);
    return gb_user_namespace_new(map, users, err);
}

bool gb_confine(const gb_scratch *scratch, const gb_confinement *confinement,
                gb_confined_function *function, void *context, gb_error *err)
{
    GB_AUTO_CLOSE int users = -1;
    if (!gb_confine_prepare(scratch, err) || !gb_confine_users(&users, err))
        return false;
    gb_error *reported =
        mmap(NULL, sizeof *reported, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (reported == MAP_FAILED)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start a confined process");
    fflush(NULL);
    gb_child child = {0};
    child.pid = (pid_t)syscall(SYS_clone, CLONE_NEWNS | CLONE_NEWPID | CLONE_PIDFD | SIGCHLD, NULL,
                               &child.fd, NULL, NULL);
    if (child.pid == 0)
        _exit(enter(confinement, users, context, reported) && function(context, reported) ? 0 : 1);
    bool done =
        (child.pid > 0 || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start a confined process")) &&
        (confinement->watch ? confinement->watch(context, child.fd, err)
                            : watch_signals(scratch, child.fd, err)) &&
        reap(&child, reported, err);
    gb_child_kill(&child, GB_NEVER);
    munmap(reported, sizeof *reported);
    return done;
}
