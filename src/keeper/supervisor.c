#include "keeper/supervisor.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "egress/policy.h"
#include "keeper/executor.h"
#include "keeper/run_grant.h"
#include "keeper/spawn.h"
#include "workspace/volume.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

/* How often the gauge is read. */
#define COMMAND_LOOK_MS 25
#define BACKGROUND_LOOK_MS 250

#define EACH_PROCESS(self, process)                                                                \
    for (gb_process * (process) = (self)->table.oldest; (process); (process) = (process)->next)

void gb_supervisor_init(gb_supervisor *self, const gb_monitor_message *setup, const gb_spec *spec,
                        gb_workspace *volume)
{
    *self = (gb_supervisor){
        .spec = spec,
        .guest = gb_guest_on(setup, volume),
        .relay = {.channel = &self->guest.channel, .notices_hang_ups = true},
        .grants.proxy = -1,
        .leftovers_by = GB_NEVER,
    };
}

void gb_supervisor_note(gb_supervisor *self, gb_sandbox_event_kind kind, const char *message)
{
    for (size_t i = 0; i < self->event_count; i++)
        if (strcmp(self->events[i].message, message) == 0)
            return;
    if (self->event_count == GB_SANDBOX_EVENTS_MAX)
        return;
    gb_sandbox_event *event = &self->events[self->event_count++];
    event->kind = kind;
    GB_SET_STRING(event->message, message);
}

static void raise_event(gb_supervisor *self, gb_sandbox_event_kind kind, const char *message)
{
    size_t before = self->event_count;
    gb_supervisor_note(self, kind, message);
    if (self->event_count > before)
        gb_tell_executor(gb_sandbox_event_name(kind), message);
}

/* Whether a restart of the kernel costs more than a command whose own result tells of it. */
static bool has_background_work(const gb_supervisor *self)
{
    const gb_process *command = gb_table_running_command(&self->table);
    return command ? !command->alone : !self->guest.idle;
}

/* The host's killer picks any process, gVisor's own among them, so nothing inside is sound. */
static void run_out_of_memory(gb_supervisor *self)
{
    if (!self->halting && has_background_work(self))
        raise_event(self, GB_EVENT_MEMORY,
                    "The sandbox needed more than memory_bytes, so its kernel was started afresh. "
                    "Every process has ended, and the files are kept.");
    self->halting = self->guest.state != GB_GUEST_HALTED;
    EACH_PROCESS (self, process)
        gb_process_kill(process, GB_KILL_MEMORY);
}

/* The host cannot see who wrote, so a command is killed only if nobody else could have. */
static void run_out_of_disk(gb_supervisor *self, gb_process *command, bool uploading)
{
    if (command && command->alone && !uploading) {
        gb_process_stop(command, GB_KILL_DISK);
        return;
    }
    if (command)
        command->saw_filled = true;
    raise_event(self, GB_EVENT_DISK,
                "The last of workspace_bytes or inodes_max was used up. Writes fail until files "
                "are removed from /workspace or /tmp.");
}

static void read_gauge(gb_supervisor *self)
{
    unsigned uploads_ended = self->uploads_ended;
    gb_gauge_news news = gb_gauge_read(&self->gauge, self->guest.setup);
    bool uploading = self->uploads_begun != self->uploads_ended_before;
    self->uploads_ended_before = uploads_ended;
    gb_process *command = gb_table_running_command(&self->table);
    const uint64_t *counters = self->gauge.counters;
    if (command) {
        command->info.cpu_ms = (counters[GB_COUNTER_CPU_US] - command->first_cpu_us) / 1000;
        command->memory_peak_bytes =
            GB_MAX(command->memory_peak_bytes, counters[GB_COUNTER_MEMORY_BYTES]);
    }
    if (news.killed_for_memory)
        run_out_of_memory(self);
    else if (news.volume_filled)
        run_out_of_disk(self, command, uploading);
}

/* Closes all that the job held but its output. */
static void disconnect(gb_supervisor *self, gb_process *process)
{
    process->input_open = false;
    gb_relay_close_owned(&self->relay, process->job);
    gb_grants_close(&self->grants, &process->grant);
    gb_brokered_release(&process->brokered);
    process->left_a_call |= process->bridge && gb_bridge_is_busy(process->bridge);
    gb_bridge_free(GB_TAKE(process->bridge));
}

static void lose_job(gb_supervisor *self, gb_process *process)
{
    gb_process_info *info = &process->info;
    disconnect(self, process);
    if (process->cell)
        process->cell->context_lives &= process->exited && process->state == GB_PROCESS_RUNNING;
    process->state = GB_PROCESS_GONE;
    process->ended_at = gb_now_ms();
    /* It had exited in time, and the news crossed the kill. */
    if (process->exited && info->killed_by == GB_KILL_TIMEOUT)
        info->killed_by = GB_NOT_KILLED;
    if (process->cell && !info->killed_by)
        info->killed_by = process->cell->interrupted_for;
    if (process->signalled && !process->exited)
        info->exit_code = 128 + SIGKILL;
}

static void answer_opening(gb_opening **link, int socket, int cause)
{
    gb_opening *opening = *link;
    *link = opening->next;
    *opening = (gb_opening){.socket = socket, .stream = opening->id, .cause = cause};
}

/* `fault` is NULL if the guest did no wrong. */
static void halt(gb_supervisor *self, const char *fault)
{
    read_gauge(self); /* A guest that died may have been killed for memory. */
    if (fault && !self->halting && !self->ended_by && has_background_work(self)) {
        GB_AUTO_FREE char *message =
            gb_format("The sandbox's kernel %s, so it was started afresh. Every process has ended, "
                      "and the files are kept.",
                      fault);
        raise_event(self, GB_EVENT_RESTARTED, message);
    }
    gb_guest_halt(&self->guest);
    EACH_PROCESS (self, process) {
        if (process->state == GB_PROCESS_RUNNING) {
            process->fault = fault;
            process->info.killed_by = GB_KILL_CANCELLED;
        }
        if (process->state < GB_PROCESS_GONE)
            lose_job(self, process);
    }
    read_gauge(self); /* so that kills of the old kernel are not laid to the next */
    gb_relay_clear(&self->relay);
    while (self->openings)
        answer_opening(&self->openings, -1, ECONNRESET);
    self->halting = self->measuring = false;
    self->leftovers_by = GB_NEVER;
    self->slot = 0;
}

bool gb_supervisor_prepare(gb_supervisor *self)
{
    if (self->halting || self->leftovers_by != GB_NEVER || !gb_guest_wake(&self->guest) ||
        self->guest.channel.out.length >= GB_BACKLOG_MAX)
        return false;
    read_gauge(self); /* What has happened until now is not the newcomer's doing. */
    return !self->halting;
}

static bool is_in_use(const gb_supervisor *self, uint32_t id)
{
    const gb_opening *opening = self->openings;
    while (opening && opening->id != id)
        opening = opening->next;
    return id == GB_LEFTOVERS_ID || opening || gb_relay_has(&self->relay, id) ||
           gb_table_find_job(&self->table, id);
}

static uint32_t new_id(gb_supervisor *self)
{
    do
        self->last_id = (self->last_id + GB_IDS_PER_BLOCK) % GB_GUEST_ID_BIT;
    while (is_in_use(self, self->last_id));
    return self->last_id;
}

static void describe_start(gb_process_info *info, const gb_order *order,
                           const gb_process_request *request)
{
    GB_SET_STRING(info->id, request->id);
    GB_SET_STRING(info->label, request->label);
    info->has_terminal = request->terminal_size;
    info->started_at_ms = gb_wall_ms();
    for (size_t i = 0, room = GB_PROCESS_ARGV_SHOWN_MAX; i < order->argv.count && room; i++) {
        size_t length = strnlen(order->argv.items[i], room - 1);
        gb_strings_adopt(&info->argv, gb_copy_bytes(order->argv.items[i], length));
        room -= length + 1;
    }
}

static int64_t deadline_of(const gb_supervisor *self, const gb_order *order, bool is_command)
{
    uint64_t seconds = is_command ? self->spec->limits.wall_clock_seconds : INT32_MAX;
    if (order->timeout_seconds)
        seconds = GB_MIN(seconds, order->timeout_seconds);
    return seconds == INT32_MAX ? GB_NEVER : gb_now_ms() + (int64_t)seconds * 1000;
}

bool gb_supervisor_spawn(gb_supervisor *self, const gb_order *order,
                         const gb_process_request *request, gb_link *bridge, gb_process **process,
                         gb_error *err)
{
    char directory[GB_PATH_SIZE];
    bool is_command = !*request->id;
    if ((order->user || order->absolute_directory) && !self->spec->root)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "a user or an absolute directory needs a sandbox with root");
    if (!gb_volume_find_directory(self->guest.volume, order->working_directory, directory, err) ||
        (!is_command && !gb_table_admit(&self->table, err)))
        return false;
    GB_AUTO_DESTINATIONS granted = gb_egress_granted(&self->spec->egress, order->grant);
    gb_process *made = gb_alloc(sizeof *made);
    *made = (gb_process){
        .guest = &self->guest,
        .job = new_id(self),
        .serial = ++self->serial,
        .info.has_grant = granted.count > 0,
        .started_at = gb_now_ms(),
        .deadline = deadline_of(self, order, is_command),
        .input_credit = GB_STREAM_WINDOW,
        .input_open = order->has_stdin || request->terminal_size,
        .input_shared = order->shared_stdin,
        .output_limit = is_command ? order->maximum_output_bytes : UINT64_MAX,
        .truncates = order->truncate_output,
        .grant.lists = granted.count ? order->grant : 0,
        .bridge = bridge && *order->bridge_socket ? gb_bridge_new(bridge) : NULL,
        .alone = self->guest.idle,
        .first_cpu_us = self->gauge.counters[GB_COUNTER_CPU_US],
        .memory_peak_bytes = is_command ? self->gauge.counters[GB_COUNTER_MEMORY_BYTES] : 0,
    };
    made->brokered = gb_brokered_for(&order->broker);
    made->grant.number = (uint32_t)made->serial;
    made->grant.wants_ends = order->wants_ends;
    if (is_command && granted.count && *order->broker.run_label)
        gb_run_grant_share(&self->run_grant, &self->grants, order, made);
    describe_start(&made->info, order, request);
    EACH_PROCESS (self, other)
        other->alone = false;
    gb_table_add(&self->table, made);

    GB_AUTO_BUFFER frame = {0};
    gb_spawn_head head = {.serial = made->serial,
                          .terminal_size = request->terminal_size,
                          .has_proxy = made->info.has_grant,
                          .is_command = is_command,
                          .shares_proxy = made->run_grant != NULL};
    gb_spawn_encode(head, self->spec, order, directory, &frame);
    gb_guest_hurry(&self->guest);
    if (is_command && order->code)
        made->cell = gb_cell_state_new(order, &self->guest.channel, made->job);
    gb_guest_request(&self->guest, GB_CHANNEL_SPAWN, made->job, frame.data, frame.length);
    self->next_look = gb_now_ms() + COMMAND_LOOK_MS;
    *process = made;
    return true;
}

bool gb_supervisor_open(gb_supervisor *self, gb_stream_request request, gb_opening *opening,
                        gb_error *err)
{
    size_t count = self->relay.count - self->relay.opened_by_guest;
    for (const gb_opening *each = self->openings; each; each = each->next)
        count++;
    if (count >= GB_STREAMS_MAX)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "%d connections into this sandbox are open, which is the most: try again",
                       GB_STREAMS_MAX);
    *opening = (gb_opening){self->openings, new_id(self), .socket = -1};
    self->openings = opening;
    gb_guest_request(&self->guest, GB_CHANNEL_OPEN, opening->id, &request, sizeof request);
    return true;
}

static gb_opening **find_opening(gb_supervisor *self, uint32_t id)
{
    gb_opening **link = &self->openings;
    while (*link && (*link)->id != id)
        link = &(*link)->next;
    return link;
}

void gb_supervisor_abandon(gb_supervisor *self, gb_opening *opening)
{
    if (opening->id)
        answer_opening(find_opening(self, opening->id), -1, ECANCELED);
    gb_close(&opening->socket);
}

void gb_supervisor_signal(gb_supervisor *self, gb_process *process, uint32_t signal)
{
    /* The guest finds them by the serial. The job's old id may be another's by now. */
    if (signal == SIGKILL && process->state == GB_PROCESS_ENDED && process->exited &&
        !process->info.killed_by && self->guest.state == GB_GUEST_RUNNING && !self->guest.idle) {
        process->job = new_id(self);
        process->state = GB_PROCESS_RUNNING;
    }
    gb_process_signal(process, signal);
}

void gb_supervisor_measure(gb_supervisor *self)
{
    if (self->measuring || self->guest.idle)
        return;
    self->measuring = true;
    gb_link_put(&self->guest.channel, GB_CHANNEL_MEASURE, 0, NULL, 0);
}

void gb_supervisor_end(gb_supervisor *self, gb_kill_reason reason)
{
    self->ended_by = reason;
    EACH_PROCESS (self, process)
        gb_process_kill(process, reason);
}

/* From here to gb_supervisor_hear, each function takes a frame, and returns false for nonsense. */

static bool make_pair(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) == 0;
}

static bool connect_outwards(gb_supervisor *self, gb_process *process, int *connection,
                             uint32_t stream)
{
    return process->brokered.hosts.count
               ? gb_brokered_add(&process->brokered, connection, stream)
               : gb_grants_connect(&self->grants, &process->grant, connection);
}

static bool take_open(gb_supervisor *self, const gb_frame *frame)
{
    gb_stream_request request;
    if (!gb_frame_struct(frame, &request, sizeof request) ||
        request.service >= GB_KEEPER_SERVICES || !(frame->stream & GB_GUEST_ID_BIT))
        return false;
    bool of_run = request.argument == GB_RUN_GRANT_JOB;
    gb_process *process =
        of_run ? self->run_grant : gb_table_find_job(&self->table, request.argument);
    if (!process)
        return false;
    int ends[2] = {-1, -1};
    bool opened = self->relay.opened_by_guest < GB_STREAMS_MAX && make_pair(ends) &&
                  (request.service == GB_SERVICE_PROXY
                       ? connect_outwards(self, process, &ends[1], frame->stream)
                       : process->bridge && gb_bridge_connect(process->bridge, &ends[1]));
    if (opened)
        gb_relay_add(&self->relay, frame->stream, gb_take_fd(&ends[0]), GB_STREAM_SOCKET,
                     process->job);
    else
        gb_link_put(&self->guest.channel, GB_CHANNEL_STREAM_CLOSE, frame->stream, NULL, 0);
    gb_close(&ends[0]);
    gb_close(&ends[1]);
    return true;
}

static bool take_opened(gb_supervisor *self, const gb_frame *frame)
{
    uint32_t cause;
    if (!gb_frame_number(frame, &cause) || cause > INT16_MAX)
        return false;
    gb_opening **link = find_opening(self, frame->stream);
    int ends[2] = {-1, -1};
    if (!cause && *link && make_pair(ends))
        gb_relay_add(&self->relay, frame->stream, ends[0], GB_STREAM_SOCKET, 0);
    else if (!cause)
        gb_link_put(&self->guest.channel, GB_CHANNEL_STREAM_CLOSE, frame->stream, NULL, 0);
    if (*link)
        answer_opening(link, ends[1], cause ? (int)cause : EMFILE);
    return true;
}

static bool take_exit(gb_supervisor *self, gb_process *process, const gb_frame *frame)
{
    gb_job_report report;
    if (process->exited || !gb_frame_struct(frame, &report, sizeof report) ||
        report.exit_code > UINT8_MAX)
        return false;
    process->exited = true;
    process->info.exit_code = (int)report.exit_code;
    process->info.cpu_ms = GB_MAX(process->info.cpu_ms, report.cpu_ms);
    disconnect(self, process);
    read_gauge(self);
    if (process->saw_filled && report.exit_code)
        gb_process_stop(process, GB_KILL_DISK);
    if (process->state == GB_PROCESS_RUNNING)
        lose_job(self, process);
    return true;
}

static bool take_job_frame(gb_supervisor *self, gb_process *process, const gb_frame *frame)
{
    gb_job_report report;
    switch (frame->kind) {
    case GB_CHANNEL_STARTED:
        if (process->started)
            return false;
        return process->started = gb_frame_number(frame, &process->info.pid);
    case GB_CHANNEL_CONTEXT:
        return process->cell && gb_cell_take_context(process->cell, frame);
    case GB_CHANNEL_EXITED:
        return take_exit(self, process, frame);
    case GB_CHANNEL_KILLED:
        if (process->state != GB_PROCESS_KILLING)
            return false;
        read_gauge(self);
        lose_job(self, process);
        return true;
    case GB_CHANNEL_OVER_PIDS:
        if (!gb_process_is_command(process))
            raise_event(self, GB_EVENT_PIDS,
                        "The sandbox had more tasks than pids_max, so a process was killed.");
        gb_process_kill(process, GB_KILL_PIDS);
        return true;
    case GB_CHANNEL_USAGE:
        if (!self->measuring || !gb_frame_struct(frame, &report, sizeof report))
            return false;
        if (!gb_process_is_command(process)) {
            process->info.cpu_ms = report.cpu_ms;
            process->info.memory_bytes = report.memory_bytes;
        }
        return true;
    default:
        return false;
    }
}

static bool take_leftovers_frame(gb_supervisor *self, const gb_frame *frame)
{
    bool killing = self->leftovers_by != GB_NEVER;
    if (frame->kind != (killing ? GB_CHANNEL_KILLED : GB_CHANNEL_OVER_PIDS))
        return false;
    self->leftovers_by = killing ? GB_NEVER : gb_now_ms() + GB_KILL_TIMEOUT_MS;
    if (!killing) {
        gb_guest_hurry(&self->guest);
        raise_event(self, GB_EVENT_PIDS,
                    "The sandbox had more tasks than pids_max, so processes that earlier commands "
                    "left in the background were killed.");
    }
    return true;
}

/* An idle guest is not watched, so it cannot be one while a job of its runs. */
static bool take_idle(gb_supervisor *self, const gb_frame *frame)
{
    bool sound = gb_guest_take(&self->guest, frame);
    EACH_PROCESS (self, process)
        sound &= !self->guest.idle || process->state != GB_PROCESS_RUNNING;
    return sound;
}

static bool take_frame(gb_supervisor *self, const gb_frame *frame)
{
    if (self->guest.state != GB_GUEST_RUNNING)
        return gb_guest_take(&self->guest, frame);
    gb_process *process =
        gb_table_find_job(&self->table, frame->stream - frame->stream % GB_IDS_PER_BLOCK);
    switch (frame->kind) {
    case GB_CHANNEL_IDLE:
        return take_idle(self, frame);
    case GB_CHANNEL_PAUSED:
        return gb_guest_take(&self->guest, frame);
    case GB_CHANNEL_OPEN:
        return take_open(self, frame);
    case GB_CHANNEL_OPENED:
        return take_opened(self, frame);
    case GB_CHANNEL_OVER_MEMORY:
        run_out_of_memory(self);
        return true;
    case GB_CHANNEL_MEASURED:
        if (!self->measuring)
            return false;
        self->measuring = false;
        return true;
    case GB_CHANNEL_STREAM_DATA:
    case GB_CHANNEL_STREAM_END:
    case GB_CHANNEL_STREAM_CREDIT:
    case GB_CHANNEL_STREAM_CLOSE:
        return process ? gb_process_take_stream(process, frame)
                       : gb_relay_take(&self->relay, frame);
    default:
        return frame->stream == GB_LEFTOVERS_ID ? take_leftovers_frame(self, frame)
                                                : process && process->job == frame->stream &&
                                                      take_job_frame(self, process, frame);
    }
}

void gb_supervisor_hear(gb_supervisor *self)
{
    gb_link *channel = &self->guest.channel;
    bool sound = true;
    gb_link_fill(channel);
    for (gb_frame frame; sound && gb_link_next(channel, &frame);)
        sound = take_frame(self, &frame);
    /* A guest that only asks and never reads would otherwise fill the keeper with answers. */
    if (!sound || channel->malformed || channel->out.length > 2 * GB_SPAWN_FRAME_MAX)
        halt(self, "broke its protocol");
    else if (channel->ended)
        halt(self, "died");
}

static void keep_time(gb_supervisor *self)
{
    int64_t now = gb_now_ms();
    if (!self->guest.idle && now >= self->next_look) {
        bool has_command = gb_table_running_command(&self->table);
        self->next_look = now + (has_command ? COMMAND_LOOK_MS : BACKGROUND_LOOK_MS);
        gb_volume_absorb(self->guest.volume);
        read_gauge(self);
    }
    bool overdue = now >= self->leftovers_by, killing = false;
    EACH_PROCESS (self, process) {
        if (!process->held_at && now >= process->deadline) {
            overdue |= process->state == GB_PROCESS_KILLING;
            gb_process_pass_deadline(process);
        }
        killing |= process->state == GB_PROCESS_KILLING;
    }
    if (overdue || (self->halting && !killing))
        halt(self, overdue ? "did not answer" : NULL);
}

void gb_supervisor_serve(gb_supervisor *self, const gb_watches *watches)
{
    gb_relay_serve(&self->relay, watches);
    gb_grants_serve(&self->grants, watches);
    EACH_PROCESS (self, process)
        if (process->bridge)
            gb_bridge_serve(process->bridge, watches);
    if (gb_watched(watches, self->slot) & ~POLLOUT)
        gb_supervisor_hear(self);
    keep_time(self);
    gb_run_grant_serve(self->run_grant, &self->grants, self->ended_by);
    EACH_PROCESS (self, process) {
        gb_brokered_sort(&process->brokered, &self->grants, &process->grant);
        if (process->state == GB_PROCESS_GONE && !self->halting && !process->grant.known) {
            process->state = GB_PROCESS_ENDED;
            if (!process->info.ended)
                process->info.ended_at_ms = gb_wall_ms();
            process->info.ended = true;
            process->info.memory_bytes = 0;
        }
        /* Each attached client lowers it again before the next wait. */
        process->unread_from = UINT64_MAX;
    }
}

void gb_supervisor_watch(gb_supervisor *self, gb_watches *watches)
{
    gb_table_tidy(&self->table);
    bool needed = self->relay.count || self->openings || self->measuring || self->guest.pauses_owed;
    EACH_PROCESS (self, process) {
        if (process->bridge)
            gb_bridge_watch(process->bridge, watches);
        gb_brokered_watch(&process->brokered, watches);
        if (process->state < GB_PROCESS_GONE && !process->held_at)
            gb_watch_until(watches, process->deadline);
        needed |= process->state < GB_PROCESS_GONE;
    }
    gb_guest_keep_time(&self->guest, needed, watches);
    self->has_processes = !self->guest.idle;
    gb_link_flush(&self->guest.channel);
    self->slot = gb_link_watch_in(&self->guest.channel, true, watches);
    gb_relay_watch(&self->relay, watches);
    gb_run_grant_watch(self->run_grant, watches);
    gb_grants_watch(&self->grants, watches);
    gb_watch_until(watches, self->leftovers_by);
    if (!self->guest.idle)
        gb_watch_until(watches, self->next_look);
    if (self->halting)
        gb_watch_until(watches, gb_now_ms() + 1);
}

void gb_supervisor_release(gb_supervisor *self)
{
    if (self->guest.state != GB_GUEST_HALTED)
        halt(self, NULL);
    gb_grants_drop_proxy(&self->grants);
    gb_run_grant_free(self->run_grant);
    for (gb_process *process; (process = self->table.oldest); gb_process_free(process))
        self->table.oldest = process->next;
}
