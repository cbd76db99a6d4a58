#include "anchor/join.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/unix.h"
#include "confine/identity.h"
#include "wire/anchor.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const namespaces[GB_ANCHOR_NAMESPACES] = {
    "/proc/self/ns/pid",
    "/proc/self/ns/net",
    "/proc/self/ns/mnt",
};

bool gb_send_namespaces(int lifeline)
{
    for (size_t i = 0; i < GB_COUNT(namespaces); i++) {
        GB_AUTO_CLOSE int fd = open(namespaces[i], O_RDONLY | O_CLOEXEC);
        if (fd < 0 || !gb_send_message(lifeline, "", 1, fd, 0))
            return false;
    }
    return true;
}

/* Only while it is still root's, so all that is in it was made by root. */
static bool give_directory(const char *path, uid_t id)
{
    struct stat status = {0};
    if (lstat(path, &status) != 0 || status.st_uid != 0)
        return status.st_uid == id;
    DIR *listing = opendir(path);
    if (!listing)
        return false;
    bool given = true;
    for (const struct dirent *entry; given && (entry = readdir(listing));)
        given = entry->d_name[0] == '.' ||
                fchownat(dirfd(listing), entry->d_name, id, id, AT_SYMLINK_NOFOLLOW) == 0;
    closedir(listing);
    return given && lchown(path, id, id) == 0;
}

static bool enter(uid_t id, const char *state, const char *mount_point, gb_error *err)
{
    bool entered = true;
    for (int i = 0; i < GB_ANCHOR_NAMESPACES; i++)
        entered = entered && setns(GB_JOIN_NAMESPACES_FD + i, 0) == 0;
    return (entered && unshare(CLONE_NEWNS | CLONE_NEWIPC) == 0 &&
            move_mount(GB_JOIN_MOUNT_FD, "", AT_FDCWD, mount_point, MOVE_MOUNT_F_EMPTY_PATH) == 0 &&
            give_directory(state, id)) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot join the runtime");
}

static bool run_tool(uid_t id, char **argv, gb_error *err)
{
    for (int fd = GB_JOIN_CGROUPS_FD; fcntl(fd, F_GETFD) >= 0; fd++)
        if (write(fd, "0", 1) != 1)
            return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot join the sandbox's cgroup");
    close_range(GB_JOIN_NAMESPACES_FD, UINT_MAX, 0);
    if (!gb_become(id, id, err))
        return false;
    umask(022); /* The copies of a sandbox read what it saves, under ids of their own. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execv(argv[0], argv);
    return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start %s", argv[0]);
}

/* SIGTERM ends the tool, which this process then reaps. As an orphan it would fall to the host's
 * process 1, and the sandbox could not end until that had reaped it, which a container's may never.
 */
static bool await_tool(pid_t tool, const sigset_t *signals, int *status)
{
    pid_t reaped;
    while ((reaped = waitpid(tool, status, WNOHANG)) == 0)
        if (sigwaitinfo(signals, NULL) == SIGTERM)
            kill(tool, SIGKILL);
    return reaped == tool;
}

int gb_join(char **arguments)
{
    gb_error err = {.message = "cannot fork"};
    uid_t id = (uid_t)strtoul(arguments[0], NULL, 10);
    sigset_t signals, before;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, &before);
    pid_t tool = id && enter(id, arguments[1], arguments[2], &err) ? fork() : -1;
    int status;
    if (tool == 0 && sigprocmask(SIG_SETMASK, &before, NULL) == 0)
        run_tool(id, arguments + 3, &err);
    if (tool > 0 && await_tool(tool, &signals, &status))
        return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    fprintf(stderr, "glovebox-anchor: %s\n", err.message);
    return 1;
}
