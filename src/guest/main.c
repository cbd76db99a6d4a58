/* glovebox-guest: process 1 of a sandbox, whatever the mechanism. It is root inside, with few
 * capabilities unless the sandbox has root. It starts jobs, reaps orphans and counts tasks. Its
 * standard input is the channel to its keeper, and when that closes it exits, which ends the
 * sandbox. */
#include "base/clock.h"
#include "base/error.h"
#include "guest/blame.h"
#include "guest/boot.h"
#include "guest/file_servers.h"
#include "guest/handover.h"
#include "guest/image.h"
#include "guest/lockdown.h"
#include "guest/membership.h"
#include "guest/ports.h"
#include "guest/relocate.h"
#include "guest/sudo.h"
#include "guest/variables.h"
#include "guest/writes.h"
#include "images/catalog.h"
#include "wire/machine.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

/* How soon to look at the processes again. */
#define KILLING_MS 2
#define COMMAND_MS 10
#define BACKGROUND_MS 250

typedef struct guest {
    gb_link channel;
    int children;     /* a signalfd */
    int task_counter; /* or -1 */
    int sudo;         /* a socket, or -1 without root */
    bool manifest_is_sound;
    bool maps_host_file; /* see relocate.h */
    gb_jobs jobs;
    gb_ports ports;
    gb_file_servers file_servers;
    gb_writes writes;
    uint32_t requests; /* SPAWNs and OPENs so far */
    bool idle;         /* and the keeper knows */
    bool making_room;  /* after pids_max was passed, until a new job would fit */
    bool out_of_memory;
    bool paused; /* for a snapshot */
    int64_t next_review;
} guest;

static uint32_t count_tasks(const guest *self)
{
    const gb_machine *machine = &self->jobs.machine;
    if (self->jobs.contexts.spare.pid) /* It is alone, and is not the run's yet. */
        return 0;
    uint32_t tasks =
        machine->is_virtual ? gb_machine_tasks(machine) : gb_count_tasks(self->task_counter);
    return tasks - GB_MIN(tasks, self->file_servers.count);
}

/* A copy must not hold the spare, whose random state every other copy would share. If the guest
 * cannot move, a snapshot fails with the runtime's own words. */
static void become_fit_to_copy(guest *self)
{
    gb_spare_drop(&self->jobs.contexts.spare);
    self->maps_host_file = self->maps_host_file && !gb_guest_relocate();
}

static bool open_stream(guest *self, const gb_frame *frame)
{
    gb_stream_request request;
    if (!gb_frame_struct(frame, &request, sizeof request))
        return false;
    switch (request.service) {
    case GB_SERVICE_PORT:
        gb_ports_connect(&self->ports, &self->jobs.streams.relay, frame->stream,
                         (uint16_t)request.argument);
        return true;
    case GB_SERVICE_FILES:
        become_fit_to_copy(self); /* A server is a fork, and may change what was imported. */
        gb_file_servers_start(&self->file_servers, &self->jobs, frame->stream);
        return true;
    case GB_SERVICE_WRITES:
        gb_writes_open(&self->writes, &self->jobs.streams.relay, frame->stream);
        return true;
    default:
        return false;
    }
}

/* What led out of the sandbox led to the original's keeper, and no grant or bridge is a copy's. */
static void become_copy(guest *self)
{
    for (gb_job *job = self->jobs.newest; job; job = job->next)
        gb_services_close(&job->services);
    gb_services_close(&self->jobs.of_run);
    gb_relay_close_sockets(&self->jobs.streams.relay);
    self->requests = 0;
    self->idle = self->paused = false;
    self->next_review = 0;
    gb_link_put(&self->channel, GB_CHANNEL_READY, 0, NULL, 0);
}

static bool obey(guest *self, const gb_frame *frame)
{
    gb_jobs *jobs = &self->jobs;
    uint32_t number = 0;
    uint64_t serial = 0;
    bool was_idle = self->idle;
    gb_frame_number(frame, &number);
    if (frame->kind == GB_CHANNEL_SPAWN || frame->kind == GB_CHANNEL_OPEN) {
        self->requests++;
        self->idle = false;
        self->next_review = 0;
    }
    switch (frame->kind) {
    case GB_CHANNEL_FILL:
        if (number && jobs->root)
            gb_image_prepare_root(jobs);
        gb_link_put_number(&self->channel, GB_CHANNEL_FILLED, 0,
                           number                    ? 0
                           : self->manifest_is_sound ? (uint32_t)gb_image_fill_workspace(jobs)
                                                     : EPROTO);
        gb_link_flush(&self->channel);
        gb_variables_write_files(&jobs->manifest); /* while the host hands the sandbox out */
        return true;
    case GB_CHANNEL_WARM:
        return gb_jobs_warm_up(jobs, frame);
    case GB_CHANNEL_CELL:
        return gb_contexts_take_cell(&jobs->contexts, frame);
    case GB_CHANNEL_SPAWN:
        return gb_jobs_spawn(jobs, frame, was_idle ? 0 : count_tasks(self));
    case GB_CHANNEL_SIGNAL:
        gb_jobs_signal(jobs, frame->stream, (int)number);
        return true;
    case GB_CHANNEL_RESIZE:
        gb_jobs_resize(jobs, frame->stream, number);
        return true;
    case GB_CHANNEL_KILL:
        gb_frame_struct(frame, &serial, sizeof serial);
        gb_jobs_kill(jobs, frame->stream, serial);
        self->next_review = 0;
        return true;
    case GB_CHANNEL_MEASURE:
        gb_jobs_measure(jobs);
        return true;
    case GB_CHANNEL_PAUSE:
        become_fit_to_copy(self);
        gb_writes_forget(&self->writes); /* A deleted file that is open cannot be saved. */
        gb_link_put(&self->channel, GB_CHANNEL_PAUSED, 0, NULL, 0);
        self->paused = true;
        return true;
    case GB_CHANNEL_RESUME:
        self->paused = false;
        return true;
    case GB_CHANNEL_RESTORED:
        become_copy(self);
        return true;
    case GB_CHANNEL_OPEN:
        return open_stream(self, frame);
    default:
        return gb_relay_take(&jobs->streams.relay, frame);
    }
}

static int64_t review_interval(const guest *self)
{
    int64_t interval = BACKGROUND_MS;
    for (const gb_job *job = self->jobs.newest; job; job = job->next)
        interval = GB_MIN(interval, job->killing      ? KILLING_MS
                                    : job->is_command ? COMMAND_MS
                                                      : BACKGROUND_MS);
    return interval;
}

/* Processes also go if they leave room for no command, since no command could then stop them. */
static void enforce_pids(guest *self, uint32_t tasks)
{
    for (const gb_job *job = self->jobs.newest; job; job = job->next)
        if (job->blamed || job->killing)
            return;
    bool again = self->making_room;
    self->making_room = self->jobs.pids_max && tasks >= self->jobs.pids_max + !again;
    if (self->making_room)
        gb_blame_for_tasks(&self->jobs, tasks, again);
}

static void review(guest *self)
{
    gb_jobs *jobs = &self->jobs;
    gb_jobs_pursue_kills(jobs);
    uint32_t tasks = count_tasks(self);
    if (!self->out_of_memory && gb_machine_oom_kills(&jobs->machine) > 0) {
        self->out_of_memory = true;
        gb_link_put(&self->channel, GB_CHANNEL_OVER_MEMORY, 0, NULL, 0);
    }
    enforce_pids(self, tasks);
    gb_jobs_report_exits(jobs);
    if (!self->idle && !tasks && !jobs->newest && !self->file_servers.count) {
        self->idle = true;
        gb_writes_forget(&self->writes);
        gb_link_put_number(&self->channel, GB_CHANNEL_IDLE, 0, self->requests);
    }
    self->next_review =
        self->idle && !jobs->newest ? GB_NEVER : gb_now_ms() + review_interval(self);
}

static bool step(guest *self, gb_watches *watches)
{
    gb_link_flush(&self->channel);
    gb_watches_reset(watches);
    size_t channel = gb_link_watch_in(&self->channel, true, watches);
    size_t children = gb_watch(watches, self->children, POLLIN);
    size_t sudo = gb_watch(watches, self->sudo, POLLIN);
    gb_jobs_watch(&self->jobs, watches);
    gb_ports_watch(&self->ports, watches);
    gb_file_servers_watch(&self->file_servers, watches);
    gb_writes_watch(&self->writes, watches);
    gb_watch_until(watches, self->next_review);
    gb_watches_wait(watches);

    if (gb_jobs_serve(&self->jobs, watches))
        self->next_review = 0;
    gb_ports_serve(&self->ports, &self->jobs.streams.relay, watches);
    gb_file_servers_serve(&self->file_servers, watches);
    gb_writes_serve(&self->writes, self->jobs.user, watches);
    if (gb_watched(watches, sudo))
        gb_sudo_serve(self->sudo, &self->jobs);
    if (gb_watched(watches, children)) {
        struct signalfd_siginfo signalled;
        TEMP_FAILURE_RETRY(read(self->children, &signalled, sizeof signalled));
        gb_jobs_reap(&self->jobs);
        gb_file_servers_reap(&self->file_servers);
        self->next_review = 0;
    }
    if (gb_watched(watches, channel) & ~POLLOUT)
        gb_link_fill(&self->channel);
    for (gb_frame frame; self->paused ? gb_link_await(&self->channel, &frame, GB_NEVER)
                                      : gb_link_next(&self->channel, &frame);)
        if (!obey(self, &frame))
            return false;
    if (gb_now_ms() >= self->next_review)
        review(self);
    return !self->channel.ended;
}

/* Root may have spoilt the manifest, so a bad one fails only a sandbox's first boot. */
static bool prepare_for_root(guest *self, gb_error *err)
{
    GB_AUTO_ACCOUNT usual = {0};
    self->jobs.user = gb_jobs_find_account(&self->jobs, "", &usual) ? usual.user : 0;
    self->sudo = gb_sudo_open();
    return self->sudo >= 0 || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot prepare sudo");
}

static bool prepare(guest *self, gb_error *err)
{
    self->channel = gb_link_over(STDIN_FILENO, GB_SPAWN_FRAME_MAX);
    self->channel.read_size = 2 * GB_WIDE_FRAME_SIZE;
    self->channel.is_device = self->jobs.machine.is_virtual;
    self->jobs.channel = &self->channel;
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    signal(SIGPIPE, SIG_IGN);
    umask(022);
    self->children = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    if (self->children < 0 || !gb_streams_init(&self->jobs.streams, &self->channel) ||
        chdir("/workspace") != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot prepare");
    if (!gb_guest_lock_down(self->jobs.root, err))
        return false;
    self->manifest_is_sound = gb_manifest_load(GB_MANIFEST_PATH, &self->jobs.manifest, err);
    return self->jobs.root ? prepare_for_root(self, err) : self->manifest_is_sound;
}

int main(int argc, char **argv)
{
    if (getpid() != 1 && argc > 0 && strcmp(basename(argv[0]), "sudo") == 0)
        return gb_sudo_main(argc, argv);
    guest self = {.task_counter = -1,
                  .sudo = -1,
                  .jobs.root = strcmp(argv[argc - 1], GB_ROOT_ARGUMENT) == 0,
                  .writes.keeper.fd = -1,
                  .jobs.user = GB_SANDBOX_UID,
                  .jobs.of_run = GB_NO_SERVICES,
                  .idle = true,
                  .next_review = GB_NEVER};
    bool in_container = argc == 2 && strcmp(argv[1], GB_HANDOVER_OPTION) == 0;
    bool in_machine = strcmp(argv[argc - 1], GB_MACHINE_ARGUMENT) == 0;
    gb_error err = {.message = "this program runs only as process 1 of a sandbox"};
    self.maps_host_file = !in_container && !in_machine;
    prctl(PR_SET_NAME, "glovebox-guest");
    if (getpid() != 1 ||
        (in_container && !gb_guest_await_handover(&self.jobs.user, &self.task_counter, &err)) ||
        (in_machine && !gb_guest_boot(&self.jobs.machine, &err)) || !prepare(&self, &err)) {
        fprintf(stderr, "glovebox-guest: %s\n", err.message);
        return 1;
    }
    gb_link_put(&self.channel, GB_CHANNEL_READY, 0, NULL, 0);
    for (gb_watches watches = {0}; step(&self, &watches);)
        continue;
    return 0;
}
