#include "execd/anchor.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/unix.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#define FIRST_PASSED_FD 4 /* after the standard three and the lifeline */
#define KILL_TIMEOUT_MS 30000
#define LAST_WORDS_MAX 2000

int gb_anchor_plan_pass(gb_anchor_plan *plan, const char *option, int fd, const char *suffix)
{
    size_t number = GB_MAX(plan->fd_count, FIRST_PASSED_FD);
    plan->fds[number] = fd;
    plan->fd_count = number + 1;
    gb_strings_adopt(&plan->options, gb_format("%s%zu%s", option, number, suffix));
    return (int)number;
}

void gb_anchor_plan_release(gb_anchor_plan *plan)
{
    gb_strings_release(&plan->options);
    gb_strings_release(&plan->command);
}

static bool spawn(const gb_host *host, const gb_anchor_plan *plan, uid_t id, gb_child *child,
                  gb_error *err)
{
    GB_AUTO_STRINGS argv = {0};
    gb_strings_add(&argv, "glovebox-anchor");
    gb_strings_adopt(&argv, gb_format("-u%u", id));
    for (size_t i = 0; i < plan->options.count; i++)
        gb_strings_add(&argv, plan->options.items[i]);
    gb_strings_add(&argv, "--");
    for (size_t i = 0; i < plan->command.count; i++)
        gb_strings_add(&argv, plan->command.items[i]);
    gb_spawn anchor = {
        .argv = gb_strings_vector(&argv),
        .program = &host->programs[GB_PROGRAM_ANCHOR],
        .fds = plan->fds,
        .fd_count = plan->fd_count,
        .namespaces = CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS,
        .new_session = true,
    };
    return gb_child_start(&anchor, child, err);
}

bool gb_anchor_start(const gb_host *host, gb_anchor_plan *plan, uid_t id, const gb_cgroup *cgroup,
                     int channel, gb_anchor *anchor, gb_error *err)
{
    int lifeline[2] = {-1, -1};
    int log[2] = {-1, -1};
    int entrances[GB_HIERARCHIES_MAX];
    bool ready = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, lifeline) == 0 &&
                 pipe2(log, O_CLOEXEC | O_NONBLOCK) == 0;
    size_t count = 0;
    for (; ready && count < cgroup->directories.count; count++) {
        entrances[count] = gb_cgroup_open_entrance(cgroup, count);
        gb_anchor_plan_pass(plan, "-c", entrances[count], "");
        ready = entrances[count] >= 0;
    }
    plan->fds[STDIN_FILENO] = channel;
    plan->fds[STDOUT_FILENO] = plan->fds[STDERR_FILENO] = log[1];
    plan->fds[FIRST_PASSED_FD - 1] = lifeline[1];
    anchor->lifeline = lifeline[0];
    anchor->log = log[0];
    bool started = ready ? spawn(host, plan, id, &anchor->process, err)
                         : GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot prepare a runtime");
    while (count)
        gb_close(&entrances[--count]);
    gb_close(&lifeline[1]);
    gb_close(&log[1]);
    return started;
}

bool gb_anchor_await_runtime(gb_anchor *anchor, int64_t deadline)
{
    char failed = 1;
    for (size_t i = 0; i < GB_ANCHOR_NAMESPACES; i++)
        if (anchor->namespaces[i] >= 0 || !gb_wait_fd(anchor->lifeline, POLLIN, deadline) ||
            gb_receive_message(anchor->lifeline, &(char){0}, 1, &anchor->namespaces[i]) != 1)
            return false;
    if (anchor->log < 0 || !gb_wait_fd(anchor->lifeline, POLLIN, deadline) ||
        read(anchor->lifeline, &failed, 1) != 1 || failed)
        return false;
    gb_close(&anchor->log);
    return true;
}

char *gb_anchor_last_words(const gb_anchor *anchor)
{
    char words[LAST_WORDS_MAX];
    ssize_t size = anchor->log < 0 ? 0 : read(anchor->log, words, sizeof words);
    return gb_copy_bytes(words, (size_t)GB_MAX(size, 0));
}

bool gb_anchor_kill(gb_anchor *anchor, const gb_cgroup *cgroup, gb_error *err)
{
    gb_close(&anchor->lifeline);
    gb_close(&anchor->log);
    for (size_t i = 0; i < GB_ANCHOR_NAMESPACES; i++)
        gb_close(&anchor->namespaces[i]);
    if (!anchor->process.pid)
        return true;
    gb_child_signal(&anchor->process, SIGKILL);
    return gb_cgroup_freeze(cgroup, false, err) &&
           (gb_child_wait(&anchor->process, gb_now_ms() + KILL_TIMEOUT_MS, NULL) ||
            GB_FAIL(err, GB_INTERNAL, "the sandbox's processes did not die"));
}
