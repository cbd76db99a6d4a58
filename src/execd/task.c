#include "execd/task.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "execd/footprint.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define LOOK_MS 50
#define WINDING_UP_MS 5000

bool gb_task_check_room(const gb_host *host, uint64_t bytes, gb_error *err)
{
    struct statvfs disk;
    return (fstatvfs(host->state, &disk) == 0 &&
            disk.f_bavail * disk.f_frsize >= host->config->min_free_disk_bytes + bytes) ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                   "the disk under the executor's state_dir has no room for the snapshot");
}

bool gb_task_await(gb_sandbox *sandbox, int fd, int64_t deadline, gb_error *err)
{
    while (sandbox->may_go_on(sandbox->owner)) {
        if (gb_now_ms() >= deadline)
            return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the sandbox did not answer in time");
        if (sandbox->restore.stream >= 0 &&
            !gb_task_check_room(sandbox->host, gb_footprint_unwritten(sandbox), err))
            return false;
        if (gb_wait_fd(fd, POLLIN, gb_now_ms() + LOOK_MS))
            return true;
    }
    return GB_FAIL(err, GB_WORKSPACE_LOST, "the sandbox has ended, and its workspace with it");
}

static void take_words(int output, gb_task_outcome *outcome)
{
    ssize_t size = read(output, outcome->words, sizeof outcome->words - 1);
    outcome->words[GB_MAX(size, 0)] = '\0';
    *strchrnul(outcome->words, '\n') = '\0';
    for (char *at = outcome->words; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = ' ';
}

bool gb_task_run(gb_sandbox *sandbox, gb_spawn spawn, int *fds, int64_t deadline,
                 gb_task_outcome *outcome, gb_error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make a pipe");
    GB_AUTO_CLOSE int output = ends[0];
    fds[STDERR_FILENO] = ends[1];
    spawn.fds = fds;
    spawn.new_session = true;
    spawn.parent_death_signal = SIGKILL;
    gb_child child;
    bool started = gb_child_start(&spawn, &child, err);
    gb_close(&ends[1]);
    if (!started)
        return false;
    if (!gb_task_await(sandbox, child.fd, deadline, err)) {
        /* With no namespace of its own to take its children along, it must end them itself. */
        if (!(spawn.namespaces & CLONE_NEWPID)) {
            gb_child_signal(&child, SIGTERM);
            gb_child_wait(&child, gb_now_ms() + WINDING_UP_MS, NULL);
        }
        gb_child_kill(&child, GB_NEVER);
        return false;
    }
    gb_child_wait(&child, GB_NEVER, &outcome->status);
    take_words(output, outcome);
    return true;
}
