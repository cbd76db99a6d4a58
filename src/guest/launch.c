#include "guest/launch.h"

#include "guest/membership.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#define STACK_SIZE (64 * 1024)

typedef struct child {
    const gb_launch *launch;
    const int *stdio;
    const gb_machine *machine;
} child;

bool gb_launch_read(const gb_frame *frame, gb_launch *launch)
{
    if (frame->size <= sizeof launch->head || frame->data[frame->size - 1])
        return false;
    memcpy(&launch->head, frame->data, sizeof launch->head);
    const char *end = frame->data + frame->size;
    for (const char *text = frame->data + sizeof launch->head; text < end; text += strlen(text) + 1)
        if (!launch->directory)
            launch->directory = text;
        else if (!launch->user)
            launch->user = text;
        else if (!launch->bridge_socket)
            launch->bridge_socket = text;
        else if (launch->argv.count < launch->head.argument_count)
            gb_strings_add(&launch->argv, text);
        else if (launch->caller_variables.count < launch->head.caller_variable_count)
            gb_strings_add(&launch->caller_variables, text);
        else
            gb_strings_add(&launch->environment, text);
    return launch->argv.count > 0;
}

void gb_launch_release(gb_launch *launch)
{
    gb_account_release(&launch->account);
    gb_strings_release(&launch->argv);
    gb_strings_release(&launch->caller_variables);
    gb_strings_release(&launch->environment);
}

/* From here on, the code runs in the child, which borrows the guest's memory until it execs. */

static int give_up(const char *subject, const char *cause, int status)
{
    char line[512];
    int length = snprintf(line, sizeof line, "%.300s: %s\n", subject, cause);
    TEMP_FAILURE_RETRY(write(STDERR_FILENO, line, (size_t)length));
    return status;
}

static bool become_user(const child *self)
{
    rlim_t tasks = self->launch->head.pids_max + GB_PIDS_SLACK;
    sigset_t none;
    sigemptyset(&none);
    for (int fd = 0; fd < 3; fd++)
        if (dup2(self->stdio[fd], fd) < 0)
            return false;
    return gb_machine_join(self->machine) && setsid() >= 0 && signal(SIGPIPE, SIG_DFL) != SIG_ERR &&
           sigprocmask(SIG_SETMASK, &none, NULL) == 0 &&
           (!self->launch->head.terminal_size || ioctl(STDIN_FILENO, TIOCSCTTY, 0) == 0) &&
           gb_membership_join(self->launch->head.serial) &&
           setrlimit(RLIMIT_NPROC, &(struct rlimit){tasks, tasks}) == 0 &&
           gb_account_become(&self->launch->account);
}

/* Returns the errno that best says why nothing started. A failed execve would have copied every
 * variable, so each place is looked at first. */
static int search_and_exec(const gb_launch *launch)
{
    char *const *argv = launch->argv.items;
    const gb_strings *environment = &launch->environment;
    if (argv[0][0] == '/') {
        execve(argv[0], argv, environment->items);
        return errno;
    }
    int cause = ENOENT;
    for (const char *rest = launch->search_path; *rest; rest += *rest == ':') {
        char path[PATH_MAX];
        int length = (int)strcspn(rest, ":");
        if (snprintf(path, sizeof path, "%.*s/%s", length, rest, argv[0]) < PATH_MAX &&
            (access(path, F_OK) != 0 || execve(path, argv, environment->items) != 0) &&
            errno != ENOENT && errno != ENOTDIR && errno != ENAMETOOLONG)
            cause = errno;
        rest += length;
    }
    return cause;
}

static int run_child(void *argument)
{
    const child *self = argument;
    const gb_launch *launch = self->launch;
    char *const *argv = launch->argv.items;
    if (!become_user(self))
        return give_up("cannot become the sandbox's user", strerrordesc_np(errno), 126);
    /* The guest already stands in /workspace, so a command can run there to mend its mode. */
    if (strcmp(launch->directory, "/workspace") != 0 && chdir(launch->directory) != 0)
        return give_up(launch->directory, strerrordesc_np(errno), 126);
    int cause = search_and_exec(launch);
    if (cause == ENOENT && argv[0][0] == '/' && access(argv[0], F_OK) == 0)
        return give_up(argv[0], "its interpreter was not found; look at its first line", 126);
    if (cause == ENOENT)
        return give_up(argv[0], "command not found", 127);
    return give_up(argv[0], strerrordesc_np(cause), 126);
}

pid_t gb_launch_process(const gb_launch *launch, const int stdio[3], const gb_machine *machine)
{
    /* Sharing memory spares the kernel an address space that exec would throw away. */
    _Alignas(16) char stack[STACK_SIZE];
    child self = {launch, stdio, machine};
    return clone(run_child, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, &self);
}
