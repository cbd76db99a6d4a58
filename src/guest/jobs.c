#include "guest/jobs.h"

#include "base/clock.h"
#include "base/fd.h"
#include "guest/membership.h"
#include "guest/variables.h"

#include <glovebox/workspace.h>

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static gb_job *find(const gb_jobs *jobs, uint32_t id)
{
    gb_job *job = jobs->newest;
    while (job && job->id != id)
        job = job->next;
    return job;
}

static gb_job *add(gb_jobs *jobs, uint32_t id, uint64_t serial)
{
    gb_job *job = gb_alloc(sizeof *job);
    *job = (gb_job){jobs->newest, id, serial, .terminal = -1, .services = GB_NO_SERVICES};
    return jobs->newest = job;
}

static bool set_size(int terminal, uint32_t size)
{
    struct winsize window = {.ws_col = (uint16_t)(size >> 16), .ws_row = (uint16_t)size};
    return ioctl(terminal, TIOCSWINSZ, &window) == 0;
}

static bool open_stdio(gb_jobs *jobs, gb_job *job, const gb_launch *launch, int stdio[3])
{
    if (!launch->head.terminal_size)
        return gb_streams_open_pipes(&jobs->streams, job->id, launch->account.user,
                                     launch->head.has_stdin, stdio);
    return gb_streams_open_terminal(&jobs->streams, job->id, launch->account.user, stdio,
                                    &job->terminal) &&
           set_size(job->terminal, launch->head.terminal_size);
}

static const char *user_of(const gb_jobs *jobs, const char *given)
{
    return *given ? given : jobs->manifest.user ? jobs->manifest.user : "root";
}

bool gb_jobs_find_account(const gb_jobs *jobs, const char *given, gb_account *account)
{
    if (!jobs->root)
        *account = gb_account_plain(jobs->user);
    return !jobs->root || gb_account_find(user_of(jobs, given), account);
}

static void complete_launch(const gb_jobs *jobs, int proxy_port, gb_launch *launch)
{
    if (!*launch->directory)
        launch->directory =
            jobs->root && jobs->manifest.workdir ? jobs->manifest.workdir : GB_WORKSPACE_ROOT;
    gb_strings_adopt(&launch->environment, gb_format("PWD=%s", launch->directory));
    gb_variables_complete(&jobs->manifest, &launch->account, proxy_port, &launch->environment);
    if (launch->head.terminal_size)
        gb_variables_set(&launch->environment, "TERM=xterm-256color");
    for (size_t i = 0; i < launch->caller_variables.count; i++)
        if (!proxy_port || !gb_variables_names_usual_proxy(launch->caller_variables.items[i]))
            gb_variables_set(&launch->environment, launch->caller_variables.items[i]);
    launch->search_path = gb_variables_search_path(&jobs->manifest);
}

static pid_t launch_leader(gb_jobs *jobs, gb_job *job, gb_launch *launch, int stdio[3])
{
    bool is_cell = jobs->contexts.cell.length;
    if (!is_cell)
        gb_spare_drop(&jobs->contexts.spare);
    if ((!is_cell && !open_stdio(jobs, job, launch, stdio)) ||
        !gb_services_open(&job->services, &jobs->of_run, launch))
        return -1;
    /* Libraries read the proxy's address once, so a context has it even while nothing listens. */
    int port = job->services.proxy_port;
    complete_launch(jobs, is_cell && !port ? GB_USUAL_PROXY_PORT : port, launch);
    return is_cell
               ? gb_contexts_begin(&jobs->contexts, &jobs->streams, job->id, launch, &jobs->machine)
               : gb_launch_process(launch, stdio, &jobs->machine);
}

bool gb_jobs_spawn(gb_jobs *jobs, const gb_frame *frame, uint32_t tasks)
{
    GB_CLEANUP(gb_launch_release) gb_launch launch = {0};
    if (!gb_launch_read(frame, &launch))
        return false;
    jobs->last_serial = launch.head.serial;
    jobs->pids_max = launch.head.pids_max;
    gb_job *job = add(jobs, frame->stream, launch.head.serial);
    job->tasks_before = tasks;
    job->is_command = launch.head.is_command;
    int stdio[3] = {-1, -1, -1};
    bool known = gb_jobs_find_account(jobs, launch.user, &launch.account);
    pid_t leader = known ? launch_leader(jobs, job, &launch, stdio) : -1;
    if (leader < 0) {
        GB_AUTO_FREE char *line =
            known ? gb_format("cannot start a command: %s\n", strerrordesc_np(errno))
                  : gb_format("%.300s: no such user or group\n", user_of(jobs, launch.user));
        gb_link_put(jobs->channel, GB_CHANNEL_STREAM_DATA, job->id + STDERR_FILENO, line,
                    strlen(line));
        job->end.exit_code = 126;
    }
    gb_buffer_release(&jobs->contexts.cell);
    job->serial = gb_contexts_serial(&jobs->contexts, job->serial);
    job->leader = job->session = GB_MAX(leader, 0);
    if (!job->is_command)
        gb_link_put_number(jobs->channel, GB_CHANNEL_STARTED, job->id, (uint32_t)job->leader);
    for (size_t i = 0; i < GB_COUNT(stdio); i++)
        gb_close(&stdio[i]);
    return true;
}

bool gb_jobs_warm_up(gb_jobs *jobs, const gb_frame *frame)
{
    gb_warm_request request;
    if (!gb_frame_struct(frame, &request, sizeof request))
        return false;
    GB_AUTO_BUFFER complaint = {0};
    GB_CLEANUP(gb_launch_release)
    gb_launch launch = {.head = {.serial = GB_SPARE_SERIAL, .pids_max = request.pids_max},
                        .directory = ""};
    if (gb_jobs_find_account(jobs, "", &launch.account)) {
        complete_launch(jobs, GB_USUAL_PROXY_PORT, &launch);
        gb_spare_start(&jobs->contexts.spare, &launch, request.modules,
                       gb_now_ms() + request.timeout_ms, &jobs->machine, &complaint);
    }
    gb_machine_flush(&jobs->machine);
    gb_link_put(jobs->channel, GB_CHANNEL_WARMED, 0, complaint.data,
                GB_MIN(complaint.length, GB_COMPLAINT_MAX));
    return true;
}

void gb_jobs_signal(gb_jobs *jobs, uint32_t id, int signal)
{
    const gb_job *job = find(jobs, id);
    if (job && job->leader)
        kill(-job->leader, signal);
}

/* gVisor raises no signal for a terminal's new size, nor for its end. It does not tell which group
 * is in the foreground either, so the whole session hears. */
void gb_jobs_resize(gb_jobs *jobs, uint32_t id, uint32_t size)
{
    const gb_job *job = find(jobs, id);
    if (job && job->session && job->terminal >= 0 && set_size(job->terminal, size))
        gb_membership_signal(job->serial, job->session, SIGWINCH);
}

static void hang_up_if_closed(gb_jobs *jobs, gb_job *job)
{
    if (job->terminal < 0 || !job->leader || gb_relay_has(&jobs->streams.relay, job->id))
        return;
    gb_close(&job->terminal);
    gb_membership_signal(job->serial, job->session, SIGHUP);
    gb_membership_signal(job->serial, job->session, SIGCONT);
}

void gb_jobs_kill(gb_jobs *jobs, uint32_t id, uint64_t serial)
{
    gb_job *job = find(jobs, id);
    if (!job)
        job = add(jobs, id, gb_contexts_serial(&jobs->contexts, serial));
    if (job->leader) /* One stroke for the whole group, which stops its forking. */
        kill(-job->leader, SIGKILL);
    job->killing = true;
}

void gb_jobs_measure(gb_jobs *jobs)
{
    GB_AUTO_BUFFER list = {0};
    gb_membership_list(&list);
    const gb_member_process *members = (const void *)list.data;
    for (const gb_job *job = jobs->newest; job; job = job->next) {
        gb_job_report usage = {0};
        for (size_t i = 0; i < list.length / sizeof *members; i++)
            if (members[i].serial == job->serial)
                gb_membership_measure(members[i].pid, &usage.tasks, &usage.cpu_ms,
                                      &usage.memory_bytes);
        if (job->leader)
            gb_link_put(jobs->channel, GB_CHANNEL_USAGE, job->id, &usage, sizeof usage);
    }
    gb_link_put(jobs->channel, GB_CHANNEL_MEASURED, 0, NULL, 0);
}

static uint64_t milliseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * 1000 + (uint64_t)time.tv_usec / 1000;
}

void gb_jobs_reap(gb_jobs *jobs)
{
    int status;
    struct rusage used;
    for (pid_t pid; (pid = wait4(-1, &status, WNOHANG | __WALL, &used)) > 0;) {
        if (!WIFSTOPPED(status))
            gb_contexts_reap(&jobs->contexts, &jobs->streams, pid);
        for (gb_job *job = jobs->newest; job; job = job->next)
            if (pid == job->leader && !WIFSTOPPED(status)) {
                job->leader = 0;
                job->end.exit_code =
                    (uint32_t)(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
                job->end.cpu_ms = milliseconds(used.ru_utime) + milliseconds(used.ru_stime);
            }
    }
}

static void finish(gb_jobs *jobs, gb_job **link, uint8_t kind)
{
    gb_job *job = *link;
    gb_machine_flush(&jobs->machine);
    gb_close(&job->terminal);
    gb_services_close(&job->services);
    gb_contexts_finish(&jobs->contexts, &jobs->streams, job->id, job->killing);
    if (job->id != GB_LEFTOVERS_ID)
        gb_streams_close(&jobs->streams, job->id);
    gb_link_put(jobs->channel, kind, job->id, &job->end,
                kind == GB_CHANNEL_EXITED ? sizeof job->end : 0);
    *link = job->next;
    free(job);
}

/* Returns whether it found a process. A job that started after a kill of everything is spared. */
static bool kill_again(const gb_jobs *jobs, const gb_job *job)
{
    return (job->serial != GB_EVERY_SERIAL || job == jobs->newest) &&
           gb_membership_signal(job->serial, 0, SIGKILL);
}

void gb_jobs_pursue_kills(gb_jobs *jobs)
{
    for (gb_job **link = &jobs->newest, *job; (job = *link);)
        if (job->killing && !kill_again(jobs, job) && !job->leader)
            finish(jobs, link, GB_CHANNEL_KILLED);
        else
            link = &job->next;
}

void gb_jobs_report_exits(gb_jobs *jobs)
{
    for (gb_job **link = &jobs->newest, *job; (job = *link);)
        if (!job->leader && !job->killing && !job->blamed)
            finish(jobs, link, GB_CHANNEL_EXITED);
        else
            link = &job->next;
}

void gb_jobs_watch(gb_jobs *jobs, gb_watches *watches)
{
    /* While the host is busy with the last result. A failure is met again by the next job. */
    if (jobs->last_serial && !(jobs->newest && jobs->newest->is_command))
        gb_streams_prepare(&jobs->streams, jobs->user);
    gb_streams_watch(&jobs->streams, watches);
    gb_contexts_watch(&jobs->contexts, &jobs->streams, watches);
    gb_services_watch(&jobs->of_run, &jobs->streams.relay, watches);
    for (gb_job *job = jobs->newest; job; job = job->next) {
        hang_up_if_closed(jobs, job);
        gb_services_watch(&job->services, &jobs->streams.relay, watches);
    }
}

bool gb_jobs_serve(gb_jobs *jobs, const gb_watches *watches)
{
    gb_streams_serve(&jobs->streams, watches);
    gb_contexts_serve(&jobs->contexts, &jobs->streams, watches);
    bool ended = false;
    uint32_t borrower = GB_RUN_GRANT_JOB;
    for (gb_job *job = jobs->newest; job; job = job->next) {
        gb_services_serve(&job->services, job->id, &jobs->streams.relay, watches);
        if (job->services.borrows_proxy)
            borrower = job->id;
        if (job->leader && gb_contexts_answered(&jobs->contexts, job->id, &job->end.exit_code)) {
            job->leader = 0;
            ended = true;
        }
    }
    gb_services_serve(&jobs->of_run, borrower, &jobs->streams.relay, watches);
    return ended;
}
