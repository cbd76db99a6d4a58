#include "wire/pump.h"

#include "base/fd.h"
#include "wire/protocol.h"
#include "wire/relay.h"

#include <errno.h>
#include <sys/socket.h>

void gb_pump_watch(gb_pump *pump, const gb_link *link, gb_watches *watches)
{
    bool reading = !pump->read_all && link->out.length < GB_BACKLOG_MAX;
    pump->slot = gb_watch(watches, pump->socket,
                          (reading ? POLLIN : 0) | (pump->pending.length ? POLLOUT : 0));
}

bool gb_pump_wants_frames(const gb_pump *pump)
{
    return pump->pending.length < GB_BACKLOG_MAX;
}

static bool take_frames(gb_pump *pump, gb_link *link)
{
    for (gb_frame frame; gb_link_next(link, &frame);) {
        if (pump->link_ended || (frame.kind != GB_WIRE_DATA && frame.kind != GB_WIRE_END))
            return false;
        pump->link_ended = frame.kind == GB_WIRE_END;
        gb_buffer_append(&pump->pending, frame.data, frame.size);
    }
    return true;
}

/* False if the socket takes no more. */
static bool write_socket(gb_pump *pump)
{
    gb_buffer *pending = &pump->pending;
    ssize_t sent = pending->length ? send(pump->socket, pending->data, pending->length,
                                          MSG_DONTWAIT | MSG_NOSIGNAL)
                                   : 0;
    bool refused = sent < 0 && errno != EAGAIN && errno != EINTR;
    gb_buffer_consume(pending, refused ? pending->length : (size_t)GB_MAX(sent, 0));
    if (pump->link_ended && !pending->length && !pump->wrote_all) {
        shutdown(pump->socket, SHUT_WR);
        pump->wrote_all = true;
    }
    return !refused;
}

bool gb_pump_serve(gb_pump *pump, gb_link *link, const gb_watches *watches)
{
    if (!take_frames(pump, link))
        return false;
    bool writable = write_socket(pump);
    if (!pump->read_all && gb_watched(watches, pump->slot) & ~POLLOUT) {
        size_t size = GB_MIN(link->read_size, 2 * GB_CHUNK_SIZE);
        ssize_t got = gb_link_put_from(link, GB_WIRE_DATA, 0, pump->socket, size);
        pump->read_all = got == 0 || (got < 0 && errno != EAGAIN);
        if (pump->read_all)
            gb_link_put(link, GB_WIRE_END, 0, NULL, 0);
    }
    pump->slot = 0;
    bool link_gone = (link->ended || link->deaf) && !pump->pending.length;
    return !link_gone && !(pump->read_all && (pump->wrote_all || !writable));
}

void gb_pump_release(gb_pump *pump)
{
    gb_close(&pump->socket);
    gb_buffer_release(&pump->pending);
}

void gb_pump_run(gb_link *link, int socket, int stop)
{
    GB_CLEANUP(gb_pump_release) gb_pump pump = {.socket = socket};
    GB_CLEANUP(gb_watches_release) gb_watches watches = {0};
    for (bool pumping = gb_set_nonblocking(socket);;) {
        pumping = pumping && gb_pump_serve(&pump, link, &watches);
        gb_link_flush(link);
        if (!pumping && !link->out.length)
            return;
        gb_watches_reset(&watches);
        if (pumping)
            gb_pump_watch(&pump, link, &watches);
        size_t linked = gb_link_watch_in(link, pumping && gb_pump_wants_frames(&pump), &watches);
        size_t stopped = gb_watch(&watches, stop, POLLIN);
        gb_watches_wait(&watches);
        if (gb_watched(&watches, stopped))
            return;
        if (pumping && gb_pump_wants_frames(&pump) && gb_watched(&watches, linked) & ~POLLOUT)
            gb_link_fill(link);
    }
}
