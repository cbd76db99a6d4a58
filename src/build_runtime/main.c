/* glovebox-build-runtime --pids=N VERB ...: as much of an OCI runtime as buildah uses. It runs in
 * the bundle, with buildah's ids. `create` leaves behind a process that runs the step in gVisor and
 * exits with its status. buildah waits for that process, so the other verbs have nothing to do. */
#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/unix.h"
#include "build_runtime/bundle.h"
#include "builder/dockerfile/step.h"
#include "process/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define PIDS_FLAG "--pids="
#define FAILED 125

/* The step's stderr joins its stdout, so that all of buildah's stderr is in buildah's own words. */
static bool start_gvisor(int tools, int channel, gb_child *gvisor, gb_error *err)
{
    GB_AUTO_FREE char *runsc = gb_find_program("runsc");
    GB_AUTO_CLOSE int init = openat(tools, GB_BUILD_INIT, O_RDONLY | O_CLOEXEC);
    if (!runsc || init < 0)
        return GB_FAIL(err, GB_CONFIGURATION, "runsc or " GB_BUILD_INIT " is missing");
    const char *const argv[] = {
        runsc,
        "--root=state",
        "--platform=systrap",
        "--network=none",
        "--overlay2=none",
        "--ignore-cgroups",
        "run",
        "--pass-fd=3:3",
        "--exec-fd=4",
        "step",
        NULL,
    };
    const int fds[] = {-1, STDOUT_FILENO, STDOUT_FILENO, channel, init};
    gb_spawn spawn = {
        .argv = argv, .fds = fds, .fd_count = GB_COUNT(fds), .parent_death_signal = SIGKILL};
    return gb_child_start(&spawn, gvisor, err);
}

/* False once the step no longer asks, or no longer reads the answers. */
static bool give_connection(int tools, int channel)
{
    char byte;
    if (gb_receive_message(channel, &byte, 1, NULL) != 1)
        return false;
    GB_AUTO_CLOSE int proxy = gb_unix_connect(tools, GB_BUILD_PROXY_SOCKET);
    return gb_send_message(channel, &byte, 1, proxy, MSG_DONTWAIT);
}

static bool run_step(int *status, gb_error *err)
{
    int pair[2];
    GB_AUTO_CLOSE int tools = open(GB_BUILD_TOOLS, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (tools < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make the step's channel");
    GB_AUTO_CLOSE int channel = pair[0];
    gb_child gvisor = {0};
    bool started = start_gvisor(tools, pair[1], &gvisor, err);
    gb_close(&pair[1]);
    if (!started)
        return false;
    struct pollfd watched[] = {{.fd = gvisor.fd, .events = POLLIN},
                               {.fd = channel, .events = POLLIN}};
    while (TEMP_FAILURE_RETRY(poll(watched, GB_COUNT(watched), -1)) > 0 && !watched[0].revents &&
           give_connection(tools, channel))
        continue;
    gb_close(&channel);
    return gb_child_wait(&gvisor, GB_NEVER, status) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot wait for gVisor");
}

static const char *value_of(char **argv, const char *flag)
{
    while (*argv && strcmp(*argv, flag) != 0)
        argv++;
    return *argv ? argv[1] : NULL;
}

/* Returns twice: for buildah, and with `status` when the step has ended. */
static bool create(const char *pid_file, uint64_t pids_max, int *status, gb_error *err)
{
    if (!pid_file)
        return GB_FAIL(err, GB_BAD_REQUEST, "create needs --pid-file");
    if (!gb_step_prepare_bundle(pids_max, err))
        return false;
    pid_t step = fork();
    if (step == 0)
        return run_step(status, err);
    GB_AUTO_FREE char *pid = gb_format("%d", step);
    return (step > 0 && gb_write_file(AT_FDCWD, pid_file, pid, 0600)) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start the step");
}

int main(int argc, char **argv)
{
    gb_error err = {.message = "usage: " GB_BUILD_RUNTIME " " PIDS_FLAG "N VERB. `glovebox image "
                               "build` has buildah start this program"};
    int status = 0;
    bool ok = argc > 2 && gb_starts_with(argv[1], PIDS_FLAG);
    if (ok && strcmp(argv[2], "create") == 0)
        ok = create(value_of(argv, "--pid-file"), strtoull(argv[1] + strlen(PIDS_FLAG), NULL, 10),
                    &status, &err);
    else if (ok && strcmp(argv[2], "state") == 0)
        puts("{\"status\": \"running\"}");
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    return ok ? status : FAILED;
}
