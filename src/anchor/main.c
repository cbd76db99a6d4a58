/* glovebox-anchor: process 1 of the host namespaces that hold one sandbox's runtime.
 *
 *   glovebox-anchor -u ID [-m FD:PATH]... [-b FROM:PATH]... [-p PATH]... [-c FD]... [-k FD]
 *                   [-j ID_MAP:PATH] [-s] [-n] -- ARGV
 *
 * As root it attaches mounts (-m), binds files (-b) and mounts proc (-p), in the order given, and
 * starts the runtime in the cgroups whose files -c names, with the standard descriptors and -k.
 * With -j, the runtime is a virtual machine's, and starts as jail.h describes.
 * With -s, it is gVisor, and is spared two waits as barrier.h describes.
 * With -n, it first sends its namespaces to descriptor 3, for the tools of join.h.
 * Then it becomes ID and only reaps. It sends 0 if the runtime's command succeeds, else 1, to the
 * socket on descriptor 3, and exits when that closes.
 *
 * When it dies the kernel kills all else in the namespace and drops its mounts. So one signal ends
 * a sandbox, and a crash of the executor leaves nothing running. Only the executor gives it input.
 */
#include "anchor/barrier.h"
#include "anchor/jail.h"
#include "anchor/join.h"
#include "base/error.h"
#include "base/fd.h"
#include "confine/identity.h"
#include "wire/anchor.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define LIFELINE 3
#define CGROUPS_MAX 8

typedef struct plan {
    uid_t id;
    int kept;
    bool skips_barrier;
    const char *jail, *id_map;
    int cgroups[CGROUPS_MAX];
    size_t cgroup_count;
} plan;

static bool apply_option(plan *self, int option, char *value)
{
    int number = (int)strtol(value, NULL, 10);
    char *path = strchr(value, ':');
    if (path)
        *path++ = '\0';
    errno = EINVAL;
    switch (option) {
    case 'm':
        return path && move_mount(number, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) == 0;
    case 'b':
        return path && mount(value, path, NULL, MS_BIND, NULL) == 0;
    case 'p':
        return mount("proc", value, "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0;
    case 'c':
        self->cgroups[self->cgroup_count++] = number;
        return self->cgroup_count < CGROUPS_MAX;
    case 'k':
        self->kept = number;
        return true;
    case 'j':
        self->id_map = value;
        self->jail = path;
        return path;
    default:
        self->id = (uid_t)strtoul(value, NULL, 10);
        return true;
    }
}

static bool prepare(plan *self, int argc, char **argv, gb_error *err)
{
    if (getpid() != 1)
        return GB_FAIL(err, GB_INTERNAL, "only glovebox-execd starts this program");
    /* If the host does run out of memory, the kernel then takes a sandbox before a daemon. */
    if (!gb_write_file(AT_FDCWD, "/proc/self/oom_score_adj", "1000", 0))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot set oom_score_adj");
    if (mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot keep mounts from the host");
    for (int option; (option = getopt(argc, argv, "+u:m:b:p:c:k:j:sn")) != -1;)
        if (option == 's')
            self->skips_barrier = true;
        else if (option == 'n' ? !gb_send_namespaces(LIFELINE)
                               : option == '?' || !apply_option(self, option, optarg))
            return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot apply %s", argv[optind - 2]);
    return (self->id && optind < argc) || GB_FAIL(err, GB_INTERNAL, "an argument is missing");
}

_Noreturn static void run_runtime(const plan *self, char **argv)
{
    bool ready = close_range(LIFELINE, UINT_MAX, CLOSE_RANGE_CLOEXEC) == 0 &&
                 (!self->kept || fcntl(self->kept, F_SETFD, 0) == 0);
    for (size_t i = 0; i < self->cgroup_count; i++)
        ready = ready && write(self->cgroups[i], "0", 1) == 1;
    if (self->skips_barrier) {
        gb_skip_barrier_registration();
        gb_widen_descriptor_table();
    }
    gb_error err;
    if (ready && self->jail) {
        gb_jail_run(self->jail, self->id_map, argv, &err);
    } else {
        if (ready)
            execv(argv[0], argv);
        gb_error_set_errno(&err, GB_INTERNAL, "cannot start %s", argv[0]);
    }
    fprintf(stderr, "glovebox-anchor: %s\n", err.message);
    _exit(127);
}

static void wake(int signal)
{
    (void)signal;
}

static void reap_until_cut_off(pid_t runtime)
{
    sigset_t children;
    sigset_t none;
    sigemptyset(&none);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = wake}, NULL);
    struct pollfd lifeline = {.fd = LIFELINE, .events = POLLIN};
    do {
        int status;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;)
            if (pid == runtime && write(LIFELINE, &(char){status ? 1 : 0}, 1) != 1)
                return;
    } while (ppoll(&lifeline, 1, NULL, &none) < 0 && errno == EINTR);
}

int main(int argc, char **argv)
{
    if (argc > 5 && strcmp(argv[1], GB_JOIN_OPTION) == 0)
        return gb_join(argv + 2);
    plan self = {0};
    gb_error err = {.message = "cannot fork"};
    pid_t runtime = prepare(&self, argc, argv, &err) ? fork() : -1;
    if (runtime == 0)
        run_runtime(&self, argv + optind);
    if (runtime < 0 || !gb_become(self.id, self.id, &err)) {
        fprintf(stderr, "glovebox-anchor: %s\n", err.message);
        return 1;
    }
    prctl(PR_SET_NAME, "glovebox-anchor");
    close_range(0, LIFELINE - 1, 0);
    close_range(LIFELINE + 1, UINT_MAX, 0);
    reap_until_cut_off(runtime);
    return 0;
}
