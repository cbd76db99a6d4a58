/* Docker, for development: commands share the host's kernel. The daemon gives the namespaces, the
 * system call filter and the capabilities. The guest waits in its container until the executor has
 * moved it to the sandbox's cgroup and given it its root. As process 1 there, it is the anchor. */
#include "execd/mechanisms/mechanism.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/unix.h"
#include "execd/mechanisms/docker_client.h"
#include "execd/mechanisms/docker_root.h"
#include "wire/handover.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define GUEST_TIMEOUT_MS 10000

/* The daemon takes only paths, so the guest needs one. */
static bool save_guest(const gb_host *host)
{
    unlinkat(host->state, GB_DOCKER_GUEST, 0);
    GB_AUTO_CLOSE int copy =
        openat(host->state, GB_DOCKER_GUEST, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0500);
    ssize_t copied = -1;
    for (off_t at = 0; copy >= 0 && (copied = sendfile(copy, host->programs[GB_PROGRAM_GUEST], &at,
                                                       1 << 30)) > 0;)
        continue;
    return copied == 0;
}

static bool prepare(gb_host *host, gb_error *err)
{
    if (!save_guest(host) ||
        (mkdirat(host->state, GB_DOCKER_SOCKETS, 0700) != 0 && errno != EEXIST))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write to state_dir");
    return gb_docker_prepare_daemon(host, err);
}

static bool run_container(const gb_sandbox *sandbox, int *guest, gb_error *err)
{
    GB_AUTO_CLOSE int sockets =
        openat(sandbox->host->state, GB_DOCKER_SOCKETS, O_PATH | O_DIRECTORY | O_CLOEXEC);
    GB_AUTO_CLOSE int listener = gb_unix_listen(sockets, sandbox->id, 0, 0, 0600);
    if (listener < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot listen in state_dir");
    bool running = gb_docker_run(sandbox, err);
    unlinkat(sockets, sandbox->id, 0);
    return running && ((gb_wait_fd(listener, POLLIN, gb_now_ms() + GUEST_TIMEOUT_MS) &&
                        (*guest = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0) ||
                       GB_FAIL(err, GB_INTERNAL,
                               "the container's guest did not call: Docker Engine must run as root "
                               "on this host"));
}

/* The guest never writes, so silence after the pidfd is open shows that the number is still its. */
static bool take_as_anchor(gb_sandbox *sandbox, int guest, gb_error *err)
{
    struct ucred peer = {0};
    getsockopt(guest, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    GB_AUTO_CLOSE int process = (int)syscall(SYS_pidfd_open, peer.pid, 0);
    if (process < 0 || gb_wait_fd(guest, POLLIN, gb_now_ms()))
        return GB_FAIL(
            err, GB_INTERNAL,
            "the container's guest has died, or is outside the executor's pid namespace");
    sandbox->anchor.process = (gb_child){peer.pid, gb_take_fd(&process)};
    return true;
}

/* --cgroup-parent takes one path for all of v1's hierarchies, and under systemd only a slice. */
static bool move_to_cgroup(const gb_sandbox *sandbox, int *task_counter, gb_error *err)
{
    const gb_strings *directories = &sandbox->cgroup.directories;
    for (size_t i = 0; i < directories->count; i++) {
        GB_AUTO_CLOSE int entrance = gb_cgroup_open_entrance(&sandbox->cgroup, i);
        if (entrance < 0 || dprintf(entrance, "%d", sandbox->anchor.process.pid) < 0)
            return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot move the container to its cgroup");
        GB_AUTO_FREE char *counter = gb_format("%s/pids.current", directories->items[i]);
        if (*task_counter < 0)
            *task_counter = open(counter, O_RDONLY | O_CLOEXEC);
    }
    return *task_counter >= 0 || GB_FAIL(err, GB_INTERNAL, "the cgroup has no pids.current");
}

static bool hand_over(gb_sandbox *sandbox, int guest, int channel, int task_counter, gb_error *err)
{
    int log[2] = {-1, -1};
    bool sent = pipe2(log, O_CLOEXEC | O_NONBLOCK) == 0;
    const int fds[GB_HANDOVER_COUNT] = {channel, log[1], task_counter};
    for (size_t i = 0; sent && i < GB_COUNT(fds); i++)
        sent = gb_send_message(guest, &sandbox->identity.user, sizeof(uid_t), fds[i], MSG_DONTWAIT);
    sandbox->anchor.log = log[0];
    gb_close(&log[1]);
    return sent || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot reach the container's guest");
}

static bool boot(gb_sandbox *sandbox, int channel, gb_error *err)
{
    GB_AUTO_CLOSE int guest = -1;
    GB_AUTO_CLOSE int task_counter = -1;
    if (!run_container(sandbox, &guest, err) || !take_as_anchor(sandbox, guest, err)) {
        gb_docker_remove(sandbox);
        return false;
    }
    return move_to_cgroup(sandbox, &task_counter, err) && gb_docker_replace_root(sandbox, err) &&
           hand_over(sandbox, guest, channel, task_counter, err);
}

static bool settle(gb_sandbox *sandbox, gb_error *err)
{
    (void)err;
    gb_close(&sandbox->anchor.log);
    return true;
}

const gb_mechanism gb_docker = {
    .boot = boot,
    .settle = settle,
    .prepare = prepare,
    .forget = gb_docker_remove,
    .advice = "see Docker Engine's log too",
};
