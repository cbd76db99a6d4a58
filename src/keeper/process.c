#include "keeper/process.h"

#include "base/clock.h"
#include "wire/relay.h"

#include <signal.h>
#include <unistd.h>

/* Once in a process's life, the stream that it is writing gets a window for wide frames. */
#define WIDENING_BYTES (2 * GB_WIDE_FRAME_SIZE - GB_STREAM_WINDOW)
#define UNCREDITED_MAX (GB_STREAM_WINDOW + WIDENING_BYTES + GB_LAST_OUTPUT_MAX + GB_CHUNK_SIZE)

void gb_process_kill(gb_process *process, gb_kill_reason reason)
{
    if (process->state != GB_PROCESS_RUNNING)
        return;
    process->state = GB_PROCESS_KILLING;
    process->info.killed_by = reason;
    process->signalled = !reason;
    process->deadline = gb_now_ms() + GB_KILL_TIMEOUT_MS;
    process->held_at = 0;
    gb_guest_hurry(process->guest);
    gb_link_put(&process->guest->channel, GB_CHANNEL_KILL, process->job, &process->serial,
                sizeof process->serial);
}

static void tell_guest(const gb_process *process, uint8_t kind, uint32_t number)
{
    /* A client must not be able to fill the channel of a guest that has stopped reading. */
    if (process->state == GB_PROCESS_RUNNING &&
        process->guest->channel.out.length < GB_SPAWN_FRAME_MAX)
        gb_link_put_number(&process->guest->channel, kind, process->job, number);
}

static void interrupt(gb_process *process)
{
    process->cell->interrupts++;
    process->deadline = gb_now_ms() + GB_INTERRUPT_INTERVAL_MS;
    process->held_at = 0;
    gb_guest_hurry(process->guest);
    if (!process->exited)
        tell_guest(process, GB_CHANNEL_SIGNAL, SIGINT);
}

void gb_process_stop(gb_process *process, gb_kill_reason reason)
{
    gb_cell_state *cell = process->cell;
    if (!cell) {
        gb_process_kill(process, reason);
    } else if (process->state == GB_PROCESS_RUNNING && !cell->interrupted_for) {
        cell->interrupted_for = reason;
        interrupt(process);
    }
}

void gb_process_pass_deadline(gb_process *process)
{
    const gb_cell_state *cell = process->cell;
    if (!cell || !cell->interrupted_for)
        gb_process_stop(process, GB_KILL_TIMEOUT);
    else if (cell->interrupts < GB_INTERRUPTS_MAX && process->state == GB_PROCESS_RUNNING)
        interrupt(process);
    else
        gb_process_kill(process, cell->interrupted_for);
}

void gb_process_signal(gb_process *process, uint32_t signal)
{
    if (signal == SIGKILL)
        gb_process_kill(process, GB_NOT_KILLED);
    else
        tell_guest(process, GB_CHANNEL_SIGNAL, signal);
}

void gb_process_resize(gb_process *process, uint32_t size)
{
    tell_guest(process, GB_CHANNEL_RESIZE, size);
}

void gb_process_hold(gb_process *process, bool held)
{
    if (process->cell && process->cell->interrupted_for)
        return;
    if (held && !process->held_at && process->state == GB_PROCESS_RUNNING) {
        process->held_at = gb_now_ms();
    } else if (!held && process->held_at) {
        if (process->deadline != GB_NEVER)
            process->deadline += gb_now_ms() - process->held_at;
        process->held_at = 0;
    }
}

size_t gb_process_feed(gb_process *process, const char *data, size_t size)
{
    gb_link *channel = &process->guest->channel;
    size_t sent = 0;
    for (size_t part; process->input_open && channel->out.length < GB_BACKLOG_MAX &&
                      (part = GB_MIN(GB_MIN(size - sent, process->input_credit), GB_CHUNK_SIZE));
         sent += part) {
        gb_link_put(channel, GB_CHANNEL_STREAM_DATA, process->job, data + sent, part);
        process->input_credit -= part;
    }
    return sent;
}

void gb_process_end_input(gb_process *process)
{
    if (process->input_open)
        gb_link_put(&process->guest->channel, GB_CHANNEL_STREAM_END, process->job, NULL, 0);
    process->input_open = false;
}

static void take_excess(gb_process *process, size_t index, const char *data, size_t size)
{
    gb_buffer *tail = &process->tails[index];
    process->dropped[index] += size;
    if (!process->truncates) {
        gb_process_stop(process, GB_KILL_OUTPUT_LIMIT);
        return;
    }
    gb_buffer_append(tail, data, size);
    gb_buffer_consume(tail, tail->length - GB_MIN(tail->length, GB_OUTPUT_TAIL_MAX));
}

static bool take_output(gb_process *process, gb_stream stream, const gb_frame *frame)
{
    size_t index = stream - GB_STDOUT;
    size_t size = GB_MIN(frame->size, process->output_limit - gb_output_end(&process->output));
    process->owed[index] += (uint32_t)frame->size;
    if (process->info.output_bytes < GB_LONG_OUTPUT_BYTES &&
        process->info.output_bytes + size >= GB_LONG_OUTPUT_BYTES)
        process->owed[index] += WIDENING_BYTES;
    gb_output_append(&process->output, stream, frame->data, size);
    process->info.output_bytes += size;
    if (size < frame->size)
        take_excess(process, index, frame->data + size, frame->size - size);
    return process->owed[index] <= UNCREDITED_MAX;
}

bool gb_process_take_stream(gb_process *process, const gb_frame *frame)
{
    uint32_t number = frame->stream - process->job, credit;
    if (number == STDOUT_FILENO || number == STDERR_FILENO)
        return frame->kind == GB_CHANNEL_STREAM_DATA &&
               take_output(process, number == STDOUT_FILENO ? GB_STDOUT : GB_STDERR, frame);
    if (number == GB_REPORT_STREAM && process->cell && frame->kind == GB_CHANNEL_STREAM_DATA) {
        if (!gb_cell_take_report(process->cell, frame))
            gb_process_stop(process, GB_KILL_OUTPUT_LIMIT);
        return true;
    }
    if (number == STDIN_FILENO && frame->kind == GB_CHANNEL_STREAM_CLOSE) {
        process->input_open = false;
        return true;
    }
    return number == STDIN_FILENO && frame->kind == GB_CHANNEL_STREAM_CREDIT &&
           gb_frame_number(frame, &credit) && (process->input_credit += credit) <= GB_STREAM_WINDOW;
}

void gb_process_make_room(gb_process *process)
{
    gb_output_log *log = &process->output;
    gb_output_trim(log, gb_process_is_command(process) ? 0 : GB_PROCESS_OUTPUT_BYTES,
                   process->unread_from);
    uint64_t unread = gb_output_end(log) - GB_MIN(process->unread_from, gb_output_end(log));
    if (process->state != GB_PROCESS_RUNNING || unread >= GB_STREAM_WINDOW)
        return;
    for (uint32_t i = 0; i < GB_COUNT(process->owed); i++)
        if (process->owed[i] >= GB_STREAM_WINDOW / 4) {
            gb_link_put_number(&process->guest->channel, GB_CHANNEL_STREAM_CREDIT,
                               process->job + STDOUT_FILENO + i, process->owed[i]);
            process->owed[i] = 0;
        }
}

void gb_process_describe(const gb_process *process, gb_result *result)
{
    result->exit_code = process->info.exit_code;
    result->killed_by = process->info.killed_by;
    result->standard_output.truncated = process->dropped[0];
    result->standard_error.truncated = process->dropped[1];
    result->standard_output_tail.truncated = process->dropped[0] > process->tails[0].length;
    result->standard_error_tail.truncated = process->dropped[1] > process->tails[1].length;
    int64_t until = process->state >= GB_PROCESS_GONE ? process->ended_at : gb_now_ms();
    result->duration_ms = (uint64_t)(until - process->started_at);
    result->cpu_ms = process->info.cpu_ms;
    result->memory_peak_bytes = process->memory_peak_bytes;
}

void gb_process_free(gb_process *process)
{
    gb_process_info_release(&process->info);
    gb_output_release(&process->output);
    for (size_t i = 0; i < GB_COUNT(process->tails); i++)
        gb_buffer_release(&process->tails[i]);
    gb_buffer_release(&process->grant.decisions);
    gb_cell_state_free(process->cell);
    free(process);
}
