/* glovebox-guest: process 1 of a sandbox, whatever the mechanism. It is root inside, with few
 * capabilities. It starts commands as the user, reaps orphans and counts tasks. Its standard input
 * is the channel to its keeper, and when that closes it exits, which ends the sandbox. */
#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "guest/boot.h"
#include "guest/handover.h"
#include "guest/image.h"
#include "guest/lockdown.h"
#include "guest/pipes.h"
#include "guest/processes.h"
#include "guest/services.h"
#include "guest/variables.h"
#include "images/catalog.h"
#include "wire/machine.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

typedef enum phase {
    IDLE,
    LINGERING, /* no command, but there may be background processes */
    RUNNING,
    CONDEMNED, /* over a limit, and waiting for the keeper's word */
    KILLING,
} phase;

/* How soon to look at the processes again, in milliseconds. */
static const int patience[] = {
    [IDLE] = -1, [LINGERING] = 250, [RUNNING] = 10, [CONDEMNED] = -1, [KILLING] = 2,
};

typedef struct guest {
    gb_link channel;
    int children; /* a signalfd */
    uid_t user;
    int task_counter; /* or -1 */
    gb_machine machine;
    gb_manifest manifest;
    gb_pipes pipes;
    gb_services services;
    phase phase;
    uint64_t commands;
    uint32_t pids_max;
    uint64_t oom_kills; /* before the command */
    pid_t leader;       /* the command's own process, or 0 once it is reaped */
    uint32_t exit_code;
    rlim_t doomed; /* the highest mark that is being killed */
    int64_t next_review;
} guest;

static void let_go(guest *self)
{
    gb_machine_flush(&self->machine);
    gb_pipes_close(&self->pipes);
    gb_services_close(&self->services);
    self->phase = LINGERING;
}

static bool start(guest *self, const gb_frame *frame)
{
    GB_CLEANUP(gb_launch_release) gb_launch launch = {.user = self->user};
    if (!gb_launch_read(frame, &launch))
        return false;
    self->pids_max = launch.start.pids_max;
    self->oom_kills = gb_machine_oom_kills(&self->machine);
    self->phase = RUNNING;
    self->leader = -1;
    int stdio[3] = {-1, -1, -1};
    rlim_t mark = gb_mark_of(++self->commands);
    if (gb_pipes_open(&self->pipes, launch.start.has_stdin, stdio) &&
        gb_services_open(&self->services, &launch)) {
        gb_variables_complete(&self->manifest, self->services.proxy_port, &launch.environment);
        launch.search_path = gb_variables_search_path(&self->manifest);
        self->leader = gb_launch_process(&launch, stdio, mark, &self->machine);
    }
    if (self->leader < 0) {
        GB_AUTO_FREE char *line = gb_format("cannot start a command: %s\n", strerrordesc_np(errno));
        gb_link_put(&self->channel, GB_CHANNEL_STDERR, 0, line, strlen(line));
        self->leader = 0;
        self->exit_code = 126;
    }
    for (size_t i = 0; i < GB_COUNT(stdio); i++)
        gb_close(&stdio[i]);
    return true;
}

static bool obey(guest *self, const gb_frame *frame)
{
    switch (frame->kind) {
    case GB_CHANNEL_FILL:
        gb_link_put_number(&self->channel, GB_CHANNEL_FILLED, 0,
                           (uint32_t)gb_image_fill_workspace(&self->manifest, self->user));
        return true;
    case GB_CHANNEL_START:
        return start(self, frame);
    case GB_CHANNEL_STDIN:
    case GB_CHANNEL_STDIN_END:
        gb_pipes_take(&self->pipes, frame);
        return true;
    case GB_CHANNEL_KILL:
        if (self->leader) /* One stroke for the whole group, which no fork can outrun. */
            kill(-self->leader, SIGKILL);
        self->doomed = gb_mark_of(self->commands);
        self->phase = KILLING;
        return true;
    default:
        return gb_relay_take(&self->services.relay, frame);
    }
}

static void reap(guest *self)
{
    struct signalfd_siginfo signalled;
    TEMP_FAILURE_RETRY(read(self->children, &signalled, sizeof signalled));
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;)
        if (pid == self->leader && !WIFSTOPPED(status)) {
            self->leader = 0;
            self->exit_code =
                (uint32_t)(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
        }
}

static uint32_t count_tasks(const guest *self)
{
    return self->machine.is_virtual ? gb_machine_tasks(&self->machine)
                                    : gb_count_tasks(self->task_counter);
}

/* False once nothing is left to kill. Background processes go too if they leave room for no
 * command, since no command could then stop them. */
static bool kill_command(guest *self)
{
    if (gb_kill_marked(self->doomed))
        return true;
    if (count_tasks(self) < self->pids_max)
        return false;
    self->doomed = gb_mark_of(0); /* every command's, and no kernel thread's */
    return true;
}

/* Moves to whichever phase the processes now call for. */
static void review(guest *self)
{
    uint32_t tasks = count_tasks(self);
    if (self->phase == KILLING && !kill_command(self)) {
        let_go(self);
        gb_link_put(&self->channel, GB_CHANNEL_KILLED, 0, NULL, 0);
    } else if (self->phase == RUNNING && gb_machine_oom_kills(&self->machine) > self->oom_kills) {
        self->phase = CONDEMNED;
        gb_link_put(&self->channel, GB_CHANNEL_OVER_MEMORY, 0, NULL, 0);
    } else if (self->phase == RUNNING && tasks > self->pids_max) {
        self->phase = CONDEMNED;
        gb_link_put(&self->channel, GB_CHANNEL_OVER_PIDS, 0, NULL, 0);
    } else if (self->phase == RUNNING && !self->leader) {
        let_go(self);
        gb_link_put_number(&self->channel, GB_CHANNEL_EXITED, 0, self->exit_code);
    } else if (self->phase == LINGERING && tasks > self->pids_max) {
        kill(-1, SIGKILL);
    }
    if (self->phase == LINGERING && tasks == 0) {
        self->phase = IDLE;
        gb_link_put(&self->channel, GB_CHANNEL_IDLE, 0, NULL, 0);
    }
    self->next_review = patience[self->phase] < 0 ? GB_NEVER : gb_now_ms() + patience[self->phase];
}

static bool step(guest *self)
{
    struct pollfd watches[2 + GB_PIPE_WATCHES + GB_SERVICE_WATCHES_MAX];
    struct pollfd *pipes = watches + 2;
    struct pollfd *services = pipes + GB_PIPE_WATCHES;
    gb_link_flush(&self->channel);
    watches[0] = gb_link_watch(&self->channel, true);
    watches[1] = (struct pollfd){.fd = self->children, .events = POLLIN};
    gb_pipes_watch(&self->pipes, pipes);
    size_t count = 2 + GB_PIPE_WATCHES + gb_services_watch(&self->services, services);
    if (poll(watches, count, gb_poll_timeout(self->next_review)) < 0)
        return errno == EINTR;

    phase before = self->phase;
    gb_pipes_serve(&self->pipes, pipes);
    gb_services_serve(&self->services, services);
    if (watches[1].revents)
        reap(self);
    if (watches[0].revents & ~POLLOUT)
        gb_link_fill(&self->channel);
    for (gb_frame frame; gb_link_next(&self->channel, &frame);)
        if (!obey(self, &frame))
            return false;
    if (watches[1].revents || self->phase != before || gb_now_ms() >= self->next_review)
        review(self);
    return !self->channel.ended;
}

static bool prepare(guest *self, gb_error *err)
{
    self->channel = gb_link_over(STDIN_FILENO, GB_START_FRAME_MAX);
    self->channel.read_size = 2 * GB_WIDE_FRAME_SIZE;
    self->channel.is_device = self->machine.is_virtual;
    self->services = gb_services_over(&self->channel);
    self->next_review = GB_NEVER;
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    signal(SIGPIPE, SIG_IGN);
    umask(022);
    self->children = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    if (self->children < 0 || !gb_pipes_init(&self->pipes, &self->channel, self->user) ||
        chdir("/workspace") != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot prepare");
    return gb_guest_lock_down(err) && gb_manifest_load(GB_MANIFEST_PATH, &self->manifest, err);
}

int main(int argc, char **argv)
{
    guest self = {.user = GB_SANDBOX_UID, .task_counter = -1};
    bool in_container = argc == 2 && strcmp(argv[1], GB_HANDOVER_OPTION) == 0;
    bool in_machine = strcmp(argv[argc - 1], GB_MACHINE_ARGUMENT) == 0;
    gb_error err = {.message = "this program runs only as process 1 of a sandbox"};
    if (getpid() != 1 ||
        (in_container && !gb_guest_await_handover(&self.user, &self.task_counter, &err)) ||
        (in_machine && !gb_guest_boot(&self.machine, &err)) || !prepare(&self, &err)) {
        fprintf(stderr, "glovebox-guest: %s\n", err.message);
        return 1;
    }
    gb_link_put(&self.channel, GB_CHANNEL_READY, 0, NULL, 0);
    while (step(&self))
        continue;
    return 0;
}
