#include "wire/relay.h"

#include "base/clock.h"
#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#define WIDE_WINDOW (4 * GB_WIDE_FRAME_SIZE)

#define SMALL_READ_BYTES (GB_CHUNK_SIZE / 2)
#define GATHER_MS 2

typedef struct gb_relayed {
    uint32_t id, owner;
    int fd;
    gb_stream_shape shape;
    size_t slot;
    gb_buffer pending; /* from the other end, for the socket */
    uint32_t credit;   /* how much may still go to the other end */
    uint32_t owed;     /* credit that the other end has earned */
    uint32_t window;   /* the most that can be pending */
    uint64_t written;  /* to the socket */
    uint64_t read;     /* from it */
    int64_t gather_until;
    bool is_large_pipe;
    bool read_all;   /* nothing more goes to the other end */
    bool peer_ended; /* nothing more comes from it */
    bool wrote_all;
    bool deaf; /* the socket takes no more */
} relayed;

void gb_relay_add(gb_relay *relay, uint32_t id, int fd, gb_stream_shape shape, uint32_t owner)
{
    relay->opened_by_guest += (id & GB_GUEST_ID_BIT) != 0;
    relay->streams = gb_resize(relay->streams, relay->count + 1, sizeof *relay->streams);
    relay->streams[relay->count++] = (relayed){
        .id = id,
        .owner = owner,
        .fd = fd,
        .shape = shape,
        .credit = GB_STREAM_WINDOW,
        .window = GB_STREAM_WINDOW,
        .read_all = shape == GB_STREAM_SINK,
        .peer_ended = shape == GB_STREAM_SOURCE,
        .wrote_all = shape == GB_STREAM_SOURCE,
    };
}

static relayed *find(const gb_relay *relay, uint32_t id)
{
    for (size_t i = 0; i < relay->count; i++)
        if (relay->streams[i].id == id)
            return &relay->streams[i];
    return NULL;
}

bool gb_relay_has(const gb_relay *relay, uint32_t id)
{
    return find(relay, id);
}

static bool may_read(const gb_relay *relay, const relayed *stream)
{
    return !stream->read_all && stream->credit && relay->channel->out.length < GB_BACKLOG_MAX;
}

void gb_relay_watch(gb_relay *relay, gb_watches *watches)
{
    for (size_t i = 0; i < relay->count; i++) {
        relayed *stream = &relay->streams[i];
        bool gathering = stream->is_large_pipe && gb_now_ms() < stream->gather_until;
        int events = (may_read(relay, stream) && !gathering ? POLLIN : 0) |
                     (stream->pending.length ? POLLOUT : 0);
        if (gathering)
            gb_watch_until(watches, stream->gather_until);
        if (relay->notices_hang_ups && stream->read_all)
            events |= POLLHUP;
        stream->slot = gb_watch(watches, stream->fd, events);
    }
}

/* Programs write a few KiB at a time, and to follow each write would triple their system calls. So
 * a long output gets a larger pipe, and a moment to fill it. */
static void gather(relayed *stream, size_t got)
{
    bool was_short = stream->read < GB_LONG_OUTPUT_BYTES;
    stream->read += got;
    if (was_short && stream->read >= GB_LONG_OUTPUT_BYTES)
        stream->is_large_pipe = fcntl(stream->fd, F_GETPIPE_SZ) >= GB_WIDE_FRAME_SIZE ||
                                fcntl(stream->fd, F_SETPIPE_SZ, GB_WIDE_FRAME_SIZE) > 0;
    if (stream->is_large_pipe && got < SMALL_READ_BYTES)
        stream->gather_until = gb_now_ms() + GATHER_MS;
}

static void read_socket(gb_relay *relay, relayed *stream)
{
    size_t size = stream->credit > GB_STREAM_WINDOW ? GB_WIDE_FRAME_SIZE : GB_CHUNK_SIZE;
    ssize_t got = gb_link_put_from(relay->channel, GB_CHANNEL_STREAM_DATA, stream->id, stream->fd,
                                   GB_MIN(stream->credit, size));
    if (got > 0) {
        stream->credit -= (uint32_t)got;
        if (stream->shape == GB_STREAM_SOURCE)
            gather(stream, (size_t)got);
    } else if (got == 0 || errno != EAGAIN) {
        stream->read_all = true;
        if (stream->shape == GB_STREAM_SOCKET)
            gb_link_put(relay->channel, GB_CHANNEL_STREAM_END, stream->id, NULL, 0);
    }
}

static void give_credit(gb_relay *relay, relayed *stream, size_t earned)
{
    stream->owed += (uint32_t)earned;
    stream->written += earned;
    if (stream->shape == GB_STREAM_SOCKET && stream->window == GB_STREAM_WINDOW &&
        stream->written >= WIDE_WINDOW && relay->wide_places) {
        relay->wide_places--;
        stream->window = WIDE_WINDOW;
        stream->owed += WIDE_WINDOW - GB_STREAM_WINDOW;
    }
    if (stream->owed >= stream->window / 4) {
        gb_link_put_number(relay->channel, GB_CHANNEL_STREAM_CREDIT, stream->id, stream->owed);
        stream->owed = 0;
    }
}

/* Returns how much the socket took, or no longer wants. */
static size_t write_socket(gb_relay *relay, relayed *stream, const char *data, size_t size)
{
    ssize_t sent = stream->deaf ? 0
                   : stream->shape == GB_STREAM_SINK
                       ? write(stream->fd, data, size)
                       : send(stream->fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR)
        stream->deaf = true;
    size_t taken = stream->deaf ? size : (size_t)GB_MAX(sent, 0);
    give_credit(relay, stream, taken);
    return taken;
}

static void remove_stream(gb_relay *relay, relayed *stream)
{
    relay->wide_places += stream->window == WIDE_WINDOW;
    relay->opened_by_guest -= (stream->id & GB_GUEST_ID_BIT) != 0;
    gb_close(&stream->fd);
    gb_buffer_release(&stream->pending);
    *stream = relay->streams[--relay->count];
}

/* Passes on a half-close, and removes a stream that is over. */
static void settle(gb_relay *relay, relayed *stream)
{
    if (stream->peer_ended && !stream->pending.length && !stream->wrote_all) {
        if (stream->shape == GB_STREAM_SOCKET)
            shutdown(stream->fd, SHUT_WR);
        stream->wrote_all = true;
    }
    if (!stream->read_all || !(stream->wrote_all || stream->deaf))
        return;
    if (!stream->wrote_all)
        gb_link_put(relay->channel, GB_CHANNEL_STREAM_CLOSE, stream->id, NULL, 0);
    remove_stream(relay, stream);
}

void gb_relay_serve(gb_relay *relay, const gb_watches *watches)
{
    /* Backwards, since a removal moves the last stream. */
    for (size_t i = relay->count; i-- > 0;) {
        relayed *stream = &relay->streams[i];
        gb_buffer *pending = &stream->pending;
        int events = gb_watched(watches, stream->slot);
        if (!events)
            continue;
        if (pending->length)
            gb_buffer_consume(pending, write_socket(relay, stream, pending->data, pending->length));
        if ((events & ~POLLOUT) && may_read(relay, stream))
            read_socket(relay, stream);
        else if (relay->notices_hang_ups && stream->read_all && events & (POLLHUP | POLLERR))
            stream->deaf = true;
        settle(relay, stream);
    }
}

static bool apply(gb_relay *relay, relayed *stream, const gb_frame *frame)
{
    if (frame->kind == GB_CHANNEL_STREAM_CREDIT) {
        uint32_t credit;
        if (!gb_frame_number(frame, &credit) || credit > WIDE_WINDOW - stream->credit)
            return false;
        stream->credit += credit;
    } else if (frame->kind == GB_CHANNEL_STREAM_DATA) {
        if (stream->peer_ended || stream->pending.length + frame->size > stream->window)
            return false;
        size_t taken =
            stream->pending.length ? 0 : write_socket(relay, stream, frame->data, frame->size);
        gb_buffer_append(&stream->pending, frame->data + taken, frame->size - taken);
    } else {
        stream->peer_ended = true;
        stream->read_all |= frame->kind == GB_CHANNEL_STREAM_CLOSE;
        stream->deaf |= frame->kind == GB_CHANNEL_STREAM_CLOSE && frame->size;
    }
    settle(relay, stream);
    return true;
}

bool gb_relay_take(gb_relay *relay, const gb_frame *frame)
{
    if (frame->kind < GB_CHANNEL_STREAM_DATA || frame->kind > GB_CHANNEL_STREAM_CLOSE)
        return false;
    relayed *stream = find(relay, frame->stream);
    return !stream || apply(relay, stream, frame);
}

void gb_relay_abort(gb_relay *relay, uint32_t id)
{
    relayed *stream = find(relay, id);
    if (!stream)
        return;
    gb_link_put_number(relay->channel, GB_CHANNEL_STREAM_CLOSE, id, ECONNRESET);
    remove_stream(relay, stream);
}

int gb_relay_withdraw(gb_relay *relay, uint32_t id)
{
    relayed *stream = find(relay, id);
    if (!stream)
        return -1;
    int fd = gb_take_fd(&stream->fd);
    remove_stream(relay, stream);
    return fd;
}

void gb_relay_close_owned(gb_relay *relay, uint32_t owner)
{
    for (size_t i = relay->count; i-- > 0;)
        if (relay->streams[i].owner == owner)
            remove_stream(relay, &relay->streams[i]);
}

void gb_relay_close_sockets(gb_relay *relay)
{
    for (size_t i = relay->count; i-- > 0;)
        if (relay->streams[i].shape == GB_STREAM_SOCKET)
            remove_stream(relay, &relay->streams[i]);
}

void gb_relay_clear(gb_relay *relay)
{
    while (relay->count)
        remove_stream(relay, &relay->streams[relay->count - 1]);
    free(GB_TAKE(relay->streams));
}
