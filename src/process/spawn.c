#include "process/spawn.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* From here to run_child, the code runs in a copy of a threaded process: system calls only.
 * ThreadSanitizer does not know that the copy has descriptors of its own. It would take the C
 * library's dup2 or read for a race with the thread that last had that number. */

static int out_of_the_way(int fd)
{
    return fcntl(fd, F_DUPFD_CLOEXEC, GB_SPAWN_FDS_MAX);
}

static bool arrange_descriptors(const gb_spawn *spawn)
{
    int copies[GB_SPAWN_FDS_MAX];
    size_t count = GB_MAX(spawn->fd_count, 3);
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (size_t i = 0; i < count; i++)
        copies[i] =
            out_of_the_way(i < spawn->fd_count && spawn->fds[i] >= 0 ? spawn->fds[i] : null);
    for (size_t i = 0; i < count; i++)
        if (copies[i] < 0 || syscall(SYS_dup3, copies[i], i, 0) < 0)
            return false;
    return close_range((unsigned)count, UINT_MAX, CLOSE_RANGE_CLOEXEC) == 0;
}

static bool become_mapped_root(int parent)
{
    char go;
    return syscall(SYS_read, parent, &go, 1) == 1 && syscall(SYS_setgroups, 0, NULL) == 0 &&
           syscall(SYS_setresgid, 0, 0, 0) == 0 && syscall(SYS_setresuid, 0, 0, 0) == 0;
}

static void reset_signals(void)
{
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

_Noreturn static void run_child(const gb_spawn *spawn, int parent)
{
    static const char *const empty[] = {NULL};
    char *const *argv = (char *const *)spawn->argv;
    char *const *environment = (char *const *)(spawn->environment ? spawn->environment : empty);
    parent = out_of_the_way(parent);
    int program = spawn->program ? out_of_the_way(*spawn->program) : -1;
    if (arrange_descriptors(spawn) && (!spawn->id_map || become_mapped_root(parent)) &&
        (!spawn->new_session || setsid() >= 0) &&
        prctl(PR_SET_PDEATHSIG, spawn->parent_death_signal) == 0) {
        reset_signals();
        if (spawn->program)
            fexecve(program, argv, environment);
        else
            execve(argv[0], argv, environment);
    }
    int cause = errno;
    send(parent, &cause, sizeof cause, MSG_NOSIGNAL);
    _exit(127);
}

static bool write_id_maps(pid_t pid, const char *map)
{
    GB_AUTO_FREE char *users = gb_format("/proc/%d/uid_map", pid);
    GB_AUTO_FREE char *groups = gb_format("/proc/%d/gid_map", pid);
    return gb_write_file(AT_FDCWD, users, map, 0) && gb_write_file(AT_FDCWD, groups, map, 0);
}

/* The link closes on exec, and carries an errno if the child gets no further. */
static bool await_exec(int link)
{
    int cause = 0;
    ssize_t got = gb_read_full(link, &cause, sizeof cause);
    if (got > 0)
        errno = cause;
    return got == 0;
}

bool gb_child_start(const gb_spawn *spawn, gb_child *child, gb_error *err)
{
    const char *slash = strrchr(spawn->argv[0], '/');
    const char *name = slash ? slash + 1 : spawn->argv[0];
    int link[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, link) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start %s", name);
    GB_AUTO_CLOSE int ours = link[0];

    gb_child started = {0};
    started.pid = (pid_t)syscall(SYS_clone, spawn->namespaces | CLONE_PIDFD | SIGCHLD, NULL,
                                 &started.fd, NULL, NULL);
    if (started.pid == 0) {
        close(ours);
        run_child(spawn, link[1]);
    }
    gb_close(&link[1]);
    if (started.pid < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start %s", name);
    bool mapped =
        !spawn->id_map || (write_id_maps(started.pid, spawn->id_map) && gb_write_all(ours, "", 1));
    if (!mapped || !await_exec(ours)) {
        gb_error_set_errno(err, GB_INTERNAL, "cannot start %s", name);
        gb_child_kill(&started, GB_NEVER);
        return false;
    }
    *child = started;
    return true;
}

void gb_child_signal(const gb_child *child, int signal)
{
    if (child->pid > 0)
        syscall(SYS_pidfd_send_signal, child->fd, signal, NULL, 0);
}

bool gb_child_wait(gb_child *child, int64_t deadline, int *status)
{
    if (!gb_wait_fd(child->fd, POLLIN, deadline))
        return false;
    int raw = 0;
    TEMP_FAILURE_RETRY(waitpid(child->pid, &raw, 0));
    if (status)
        *status = WIFSIGNALED(raw) ? 128 + WTERMSIG(raw) : WEXITSTATUS(raw);
    gb_close(&child->fd);
    child->pid = 0;
    return true;
}

bool gb_child_kill(gb_child *child, int64_t deadline)
{
    gb_child_signal(child, SIGKILL);
    return child->pid <= 0 || gb_child_wait(child, deadline, NULL);
}

/* The child exits at once. Until it is reaped, /proc still leads to its namespace, and for a parent
 * without CAP_SYS_PTRACE only if the child was dumpable. */
bool gb_user_namespace_new(const char *id_map, int *users, gb_error *err)
{
    gb_child child = {0};
    child.pid = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | CLONE_FILES | CLONE_PIDFD | SIGCHLD, NULL,
                               &child.fd, NULL, NULL);
    if (child.pid == 0)
        syscall(SYS_exit, prctl(PR_SET_DUMPABLE, 1));
    GB_AUTO_FREE char *path = gb_format("/proc/%d/ns/user", child.pid);
    bool made =
        (child.pid > 0 && gb_wait_fd(child.fd, POLLIN, GB_NEVER) &&
         write_id_maps(child.pid, id_map) && (*users = open(path, O_RDONLY | O_CLOEXEC)) >= 0) ||
        GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make a user namespace");
    gb_child_kill(&child, GB_NEVER);
    return made;
}

char *gb_find_program(const char *name)
{
    static const char *const directories[] = {
        "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin",
    };
    for (size_t i = 0; i < GB_COUNT(directories); i++) {
        GB_AUTO_FREE char *path = gb_format("%s/%s", directories[i], name);
        if (access(path, X_OK) == 0)
            return GB_TAKE(path);
    }
    return NULL;
}

char *gb_sibling_program(const char *name)
{
    char self[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", self, sizeof self);
    const char *slash = length > 0 ? memrchr(self, '/', (size_t)length) : NULL;
    return gb_format("%.*s/%s", slash ? (int)(slash - self) : 0, self, name);
}
