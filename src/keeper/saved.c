#include "keeper/saved.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "wire/protocol.h"

#include <fcntl.h>
#include <sys/stat.h>

#define FILE_BYTES_MAX (256 << 20)
#define ENTRIES_MAX 1024
#define SPAN_MS_MAX ((json_int_t)INT32_MAX * 1000)
#define NO_TIMEOUT (-1)

/* An ITEM for each process, followed by its output as STDOUT and STDERR, and then a REPLY. */
#define PROCESS_FIELDS                                                                             \
    "{s:o, s:I, s:I, s:i, s:b, s:b, s:b, s:b, s:b, s:I, s:I, s:I, s:I, s:I, s:I, s:I}"

static gb_link link_over_file(int file)
{
    gb_link link = gb_link_over(fcntl(file, F_DUPFD_CLOEXEC, 0), GB_PROTOCOL_FRAME_MAX);
    link.is_device = true;
    return link;
}

static void put_process(const gb_process *process, gb_link *link)
{
    const gb_output_log *log = &process->output;
    int64_t now = gb_now_ms();
    int64_t until = process->state >= GB_PROCESS_GONE ? process->ended_at : now;
    int64_t left = process->deadline == GB_NEVER
                       ? NO_TIMEOUT
                       : GB_MAX(process->deadline - (process->held_at ? process->held_at : now), 0);
    // clang-format off
    gb_wire_put(link, GB_WIRE_ITEM, json_pack(PROCESS_FIELDS,
        "info", gb_process_info_encode(&process->info),
        "job", (json_int_t)process->job, "serial", (json_int_t)process->serial,
        "state", process->state, "started", process->started, "exited", process->exited,
        "signalled", process->signalled, "input_open", process->input_open,
        "end_delivered", process->end_delivered,
        "age_ms", (json_int_t)(until - process->started_at), "timeout_ms", (json_int_t)left,
        "input_credit", (json_int_t)process->input_credit,
        "stdout_owed", (json_int_t)process->owed[0], "stderr_owed", (json_int_t)process->owed[1],
        "output_start", (json_int_t)log->start, "read_cursor", (json_int_t)process->read_cursor));
    // clang-format on
    if (!gb_process_is_command(process))
        gb_output_send(log, log->start, gb_output_end(log), link);
}

bool gb_saved_write(const gb_supervisor *supervisor, int file)
{
    GB_AUTO_LINK link = link_over_file(file);
    for (const gb_process *each = supervisor->table.oldest; each; each = each->next) {
        if (!gb_process_is_command(each) || each->state < GB_PROCESS_GONE)
            put_process(each, &link);
        gb_link_drain(&link, GB_NEVER);
    }
    gb_wire_put(&link, GB_WIRE_REPLY,
                json_pack("{s:I, s:I, s:b}", "serial", (json_int_t)supervisor->serial, "last_id",
                          (json_int_t)supervisor->last_id, "killing_leftovers",
                          supervisor->leftovers_by != GB_NEVER));
    return gb_link_drain(&link, GB_NEVER);
}

static bool damaged(gb_error *err)
{
    return GB_FAIL(err, GB_EXECUTION_REJECTED, "the snapshot's table of processes is damaged");
}

static bool within(json_int_t value, json_int_t most)
{
    return value >= 0 && value <= most;
}

static bool is_job_id(json_int_t id)
{
    return within(id, GB_GUEST_ID_BIT - 1) && id % GB_IDS_PER_BLOCK == 0;
}

static bool take_process(gb_process *process, json_t *message, gb_error *err)
{
    json_t *info;
    json_int_t job, serial, age, left, credit, owed[2], start, cursor;
    int state, started, exited, signalled, input_open, end_delivered;
    if (json_unpack(message, PROCESS_FIELDS, "info", &info, "job", &job, "serial", &serial, "state",
                    &state, "started", &started, "exited", &exited, "signalled", &signalled,
                    "input_open", &input_open, "end_delivered", &end_delivered, "age_ms", &age,
                    "timeout_ms", &left, "input_credit", &credit, "stdout_owed", &owed[0],
                    "stderr_owed", &owed[1], "output_start", &start, "read_cursor", &cursor) != 0 ||
        !gb_process_info_decode(info, &process->info, err) || !job || !is_job_id(job) ||
        !within(state, GB_PROCESS_ENDED) || !within(age, SPAN_MS_MAX) ||
        (left != NO_TIMEOUT && !within(left, SPAN_MS_MAX)) || !within(credit, GB_STREAM_WINDOW) ||
        !within(owed[0], INT32_MAX) || !within(owed[1], INT32_MAX) ||
        !within(start, INT64_MAX / 2) || !within(cursor, INT64_MAX / 2))
        return damaged(err);
    int64_t now = gb_now_ms();
    process->job = (uint32_t)job;
    process->serial = (uint64_t)serial;
    process->state = (gb_process_state)state;
    process->started = started;
    process->exited = exited;
    process->signalled = signalled;
    process->input_open = input_open && state < GB_PROCESS_GONE;
    process->end_delivered = end_delivered;
    process->started_at = now - age;
    process->ended_at = now;
    process->deadline = left == NO_TIMEOUT ? GB_NEVER : now + left;
    process->input_credit = (size_t)credit;
    process->owed[0] = (uint32_t)owed[0];
    process->owed[1] = (uint32_t)owed[1];
    process->output.start = (uint64_t)start;
    process->output_limit = UINT64_MAX;
    process->unread_from = UINT64_MAX;
    process->read_cursor = (uint64_t)cursor;
    process->info.has_grant = false;
    if (gb_process_is_command(process)) /* which may be a cell, and say more before it is killed */
        process->cell = gb_alloc(sizeof *process->cell);
    return true;
}

/* A kill that was under way may not have reached the guest, and a second one does no harm. */
static void kill_again(gb_supervisor *supervisor, gb_process *process)
{
    bool was_killing = process->state == GB_PROCESS_KILLING;
    if (!was_killing && !gb_process_is_command(process))
        return;
    if (was_killing)
        process->state = GB_PROCESS_RUNNING;
    gb_process_kill(process, was_killing ? process->info.killed_by : GB_KILL_CANCELLED);
    process->deadline = supervisor->guest.boot_by;
}

static bool take_end(gb_supervisor *supervisor, json_t *message, gb_error *err)
{
    json_int_t serial, last_id;
    int killing_leftovers;
    if (json_unpack(message, "{s:I, s:I, s:b}", "serial", &serial, "last_id", &last_id,
                    "killing_leftovers", &killing_leftovers) != 0 ||
        !within(serial, INT64_MAX / 2) || !is_job_id(last_id))
        return damaged(err);
    supervisor->serial = (uint64_t)serial;
    supervisor->last_id = (uint32_t)last_id;
    if (killing_leftovers)
        supervisor->leftovers_by = supervisor->guest.boot_by;
    for (gb_process *each = supervisor->table.oldest; each; each = each->next) {
        each->info.output_bytes = gb_output_end(&each->output);
        each->read_cursor = GB_MIN(each->read_cursor, each->info.output_bytes);
        kill_again(supervisor, each);
    }
    gb_link_put(&supervisor->guest.channel, GB_CHANNEL_RESTORED, 0, NULL, 0);
    supervisor->guest.idle = false;
    return true;
}

bool gb_saved_read(gb_supervisor *supervisor, int file, gb_error *err)
{
    GB_AUTO_LINK link = link_over_file(file);
    struct stat status;
    if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size > FILE_BYTES_MAX)
        return damaged(err);
    gb_process *latest = NULL;
    size_t count = 0;
    for (gb_frame frame; gb_link_await(&link, &frame, GB_NEVER);) {
        json_auto_t *message = NULL;
        if (latest && (frame.kind == GB_WIRE_STDOUT || frame.kind == GB_WIRE_STDERR)) {
            gb_output_append(&latest->output, frame.kind == GB_WIRE_STDOUT ? GB_STDOUT : GB_STDERR,
                             frame.data, frame.size);
            gb_output_trim(&latest->output, GB_PROCESS_OUTPUT_BYTES, UINT64_MAX);
            continue;
        }
        bool is_last = frame.kind == GB_WIRE_REPLY;
        if (++count > ENTRIES_MAX ||
            !gb_wire_open(&frame, is_last ? GB_WIRE_REPLY : GB_WIRE_ITEM, &message, err))
            break;
        if (is_last)
            return take_end(supervisor, message, err);
        latest = gb_alloc(sizeof *latest);
        *latest = (gb_process){.guest = &supervisor->guest, .state = GB_PROCESS_ENDED};
        gb_table_add(&supervisor->table, latest);
        if (!take_process(latest, message, err))
            return false;
    }
    return damaged(err);
}
