#include "keeper/output.h"

#include "wire/protocol.h"

typedef struct run {
    uint32_t stream, length;
} run;

static run *runs_of(const gb_output_log *log)
{
    return (run *)log->runs.data;
}

void gb_output_append(gb_output_log *log, gb_stream stream, const char *data, size_t size)
{
    size_t count = log->runs.length / sizeof(run);
    gb_buffer_append(&log->bytes, data, size);
    if (count && runs_of(log)[count - 1].stream == stream)
        runs_of(log)[count - 1].length += (uint32_t)size;
    else if (size)
        gb_buffer_append(&log->runs, &(run){stream, (uint32_t)size}, sizeof(run));
}

uint64_t gb_output_end(const gb_output_log *log)
{
    return log->start + log->bytes.length;
}

size_t gb_output_weight(const gb_output_log *log)
{
    /* Ordinary output has few runs, and keeps its full share of bytes. */
    enum {
        FREE_RUN_BYTES = 16 * 1024
    };
    return log->bytes.length + log->runs.length - GB_MIN(log->runs.length, FREE_RUN_BYTES);
}

void gb_output_trim(gb_output_log *log, size_t weight, uint64_t held)
{
    while (gb_output_weight(log) > weight && log->start < held) {
        run *first = runs_of(log);
        size_t size =
            GB_MIN(GB_MIN(gb_output_weight(log) - weight, held - log->start), first->length);
        gb_buffer_consume(&log->bytes, size);
        log->start += size;
        if ((first->length -= (uint32_t)size) == 0)
            gb_buffer_consume(&log->runs, sizeof *first);
    }
    /* A buffer never shrinks by itself. */
    if (log->bytes.capacity > 4 * log->bytes.length + 16 * GB_CHUNK_SIZE ||
        (weight && log->bytes.capacity > 4 * weight)) {
        gb_output_log small = {.start = log->start};
        gb_buffer_append(&small.bytes, log->bytes.data, log->bytes.length);
        gb_buffer_append(&small.runs, log->runs.data, log->runs.length);
        gb_output_release(log);
        *log = small;
    }
}

uint64_t gb_output_whole_end(const gb_output_log *log, uint64_t from, uint64_t end)
{
    for (uint64_t back = 1; back <= GB_MIN(end - from, 3U); back++) {
        unsigned char byte = (unsigned char)log->bytes.data[end - back - log->start];
        uint64_t length = byte >= 0xf8   ? 1
                          : byte >= 0xf0 ? 4
                          : byte >= 0xe0 ? 3
                                         : 1 + (byte >= 0xc2);
        if ((byte & 0xc0) != 0x80)
            return length > back ? end - back : end;
    }
    return end;
}

void gb_output_send(const gb_output_log *log, uint64_t from, uint64_t end, gb_link *link)
{
    /* From the back, since a reader is nearly always close to it. */
    if (from == end)
        return;
    const run *at = runs_of(log) + log->runs.length / sizeof(run);
    uint64_t run_start = gb_output_end(log);
    while (run_start > from)
        run_start -= (--at)->length;
    for (size_t size; from < end; from += size) {
        if (from == run_start + at->length)
            run_start += at++->length;
        size = GB_MIN(GB_MIN(end, run_start + at->length) - from, GB_CHUNK_SIZE);
        gb_link_put(link, at->stream == GB_STDOUT ? GB_WIRE_STDOUT : GB_WIRE_STDERR, 0,
                    log->bytes.data + (from - log->start), size);
    }
}

void gb_output_release(gb_output_log *log)
{
    gb_buffer_release(&log->bytes);
    gb_buffer_release(&log->runs);
}
