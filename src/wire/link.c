#include "wire/link.h"

#include "base/fd.h"

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define HEADER_SIZE 8
#define READ_SIZE (2 * GB_CHUNK_SIZE)

static uint32_t load(const char *bytes)
{
    uint32_t number;
    memcpy(&number, bytes, sizeof number);
    return le32toh(number);
}

static void store(char *bytes, uint32_t number)
{
    number = htole32(number);
    memcpy(bytes, &number, sizeof number);
}

gb_link gb_link_over(int fd, size_t frame_max)
{
    return (gb_link){.fd = fd, .frame_max = frame_max, .read_size = READ_SIZE};
}

void gb_link_release(gb_link *link)
{
    gb_close(&link->fd);
    gb_buffer_release(&link->in);
    gb_buffer_release(&link->out);
}

char *gb_link_reserve(gb_link *link, size_t size)
{
    return gb_buffer_reserve(&link->out, HEADER_SIZE + size) + HEADER_SIZE;
}

void gb_link_commit(gb_link *link, uint8_t kind, uint32_t stream, size_t size)
{
    char *frame = link->out.data + link->out.length;
    store(frame, (uint32_t)size);
    store(frame + 4, (uint32_t)kind << 24 | stream);
    gb_buffer_commit(&link->out, link->deaf ? 0 : HEADER_SIZE + size);
}

void gb_link_put(gb_link *link, uint8_t kind, uint32_t stream, const void *data, size_t size)
{
    char *room = gb_link_reserve(link, size);
    if (size)
        memcpy(room, data, size);
    gb_link_commit(link, kind, stream, size);
}

void gb_link_put_number(gb_link *link, uint8_t kind, uint32_t stream, uint32_t number)
{
    char bytes[sizeof number];
    store(bytes, number);
    gb_link_put(link, kind, stream, bytes, sizeof bytes);
}

ssize_t gb_link_put_from(gb_link *link, uint8_t kind, uint32_t stream, int fd, size_t size)
{
    char *room = gb_link_reserve(link, size);
    ssize_t got = TEMP_FAILURE_RETRY(read(fd, room, size));
    if (got > 0)
        gb_link_commit(link, kind, stream, (size_t)got);
    return got;
}

void gb_link_flush(gb_link *link)
{
    if (!link->out.length)
        return;
    ssize_t sent = link->is_device ? write(link->fd, link->out.data, link->out.length)
                                   : send(link->fd, link->out.data, link->out.length,
                                          MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent >= 0) {
        gb_buffer_consume(&link->out, (size_t)sent);
    } else if (errno != EAGAIN && errno != EINTR) {
        link->deaf = true;
        gb_buffer_truncate(&link->out, 0);
    }
}

/* How much more the first frame needs, as far as is known. */
static size_t missing(gb_link *link)
{
    if (link->in.length < HEADER_SIZE)
        return HEADER_SIZE - link->in.length;
    size_t size = load(link->in.data);
    if (size > link->frame_max) {
        link->malformed = link->ended = true;
        return SIZE_MAX;
    }
    return HEADER_SIZE + size - GB_MIN(HEADER_SIZE + size, link->in.length);
}

void gb_link_fill(gb_link *link)
{
    size_t wanted = link->exact ? missing(link) : link->read_size;
    if (link->ended || wanted == 0)
        return;
    char *room = gb_buffer_reserve(&link->in, wanted);
    ssize_t got =
        link->is_device ? read(link->fd, room, wanted) : recv(link->fd, room, wanted, MSG_DONTWAIT);
    if (got > 0)
        gb_buffer_commit(&link->in, (size_t)got);
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        link->ended = true;
}

bool gb_link_next(gb_link *link, gb_frame *frame)
{
    if (missing(link))
        return false;
    uint32_t tag = load(link->in.data + 4);
    *frame = (gb_frame){.kind = (uint8_t)(tag >> 24),
                        .stream = tag & GB_STREAM_ID_MAX,
                        .data = link->in.data + HEADER_SIZE,
                        .size = load(link->in.data)};
    gb_buffer_consume(&link->in, HEADER_SIZE + frame->size);
    return true;
}

struct pollfd gb_link_watch(const gb_link *link, bool reading)
{
    return (struct pollfd){.fd = link->ended ? -1 : link->fd,
                           .events =
                               (short)((reading ? POLLIN : 0) | (link->out.length ? POLLOUT : 0))};
}

size_t gb_link_watch_in(const gb_link *link, bool reading, gb_watches *watches)
{
    return gb_watch(watches, link->fd,
                    (reading && !link->ended ? POLLIN : 0) | (link->out.length ? POLLOUT : 0));
}

bool gb_link_drain(gb_link *link, int64_t deadline)
{
    for (gb_link_flush(link); link->out.length; gb_link_flush(link))
        if (!gb_wait_fd(link->fd, POLLOUT, deadline))
            return false;
    return !link->deaf;
}

bool gb_link_await(gb_link *link, gb_frame *frame, int64_t deadline)
{
    for (gb_link_flush(link); !gb_link_next(link, frame); gb_link_flush(link)) {
        if (link->ended || !gb_wait_fd(link->fd, gb_link_watch(link, true).events, deadline))
            return false;
        gb_link_fill(link);
    }
    return true;
}

bool gb_frame_number(const gb_frame *frame, uint32_t *number)
{
    if (frame->size != sizeof *number)
        return false;
    *number = load(frame->data);
    return true;
}

bool gb_frame_struct(const gb_frame *frame, void *value, size_t size)
{
    if (frame->size == size)
        memcpy(value, frame->data, size);
    return frame->size == size;
}
