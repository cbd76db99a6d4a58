#include "keeper/bridge.h"

#include "base/fd.h"
#include "wire/protocol.h"

#include <glovebox/execution.h>

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#define CALLERS_MAX 64

typedef struct gb_bridge_caller {
    int fd;
    size_t slot;
    gb_buffer in, out;
    bool ended;
    bool asking; /* its request is with the client */
} gb_bridge_caller;

struct gb_bridge {
    gb_link *client;
    gb_bridge_caller callers[CALLERS_MAX];
    size_t count;
    bool busy;
};

gb_bridge *gb_bridge_new(gb_link *client)
{
    gb_bridge *bridge = gb_alloc(sizeof *bridge);
    bridge->client = client;
    return bridge;
}

bool gb_bridge_is_busy(const gb_bridge *bridge)
{
    return bridge->busy;
}

bool gb_bridge_connect(gb_bridge *bridge, int *connection)
{
    if (bridge->count == CALLERS_MAX)
        return false;
    bridge->callers[bridge->count++] = (gb_bridge_caller){.fd = gb_take_fd(connection)};
    return true;
}

static const char *line_end(const gb_bridge_caller *caller)
{
    return caller->in.length ? memchr(caller->in.data, '\n', caller->in.length) : NULL;
}

void gb_bridge_watch(gb_bridge *bridge, gb_watches *watches)
{
    for (size_t i = 0; i < bridge->count; i++) {
        gb_bridge_caller *caller = &bridge->callers[i];
        bool reading = !caller->ended && !line_end(caller);
        int events = caller->out.length ? POLLOUT : reading ? POLLIN : 0;
        caller->slot = gb_watch(watches, caller->fd, events);
    }
}

/* False if the connection is of no more use. */
static bool transfer(gb_bridge_caller *caller)
{
    if (caller->out.length) {
        ssize_t sent = send(caller->fd, caller->out.data, caller->out.length, MSG_NOSIGNAL);
        gb_buffer_consume(&caller->out, (size_t)GB_MAX(sent, 0));
        return sent >= 0 || errno == EAGAIN;
    }
    size_t room = GB_MIN(GB_BRIDGE_LINE_MAX + 1 - caller->in.length, GB_CHUNK_SIZE);
    ssize_t got = recv(caller->fd, gb_buffer_reserve(&caller->in, room), room, 0);
    if (got < 0)
        return errno == EAGAIN;
    gb_buffer_commit(&caller->in, (size_t)got);
    caller->ended = got == 0;
    if (caller->ended && caller->in.length)
        gb_buffer_append_text(&caller->in, "\n");
    return line_end(caller) || caller->in.length <= GB_BRIDGE_LINE_MAX;
}

static void hang_up(gb_bridge *bridge, gb_bridge_caller *caller)
{
    gb_close(&caller->fd);
    gb_buffer_release(&caller->in);
    gb_buffer_release(&caller->out);
    *caller = bridge->callers[--bridge->count];
}

static void ask_next(gb_bridge *bridge)
{
    for (size_t i = 0; i < bridge->count && !bridge->busy; i++) {
        gb_bridge_caller *caller = &bridge->callers[i];
        const char *end = caller->out.length ? NULL : line_end(caller);
        if (end) {
            size_t length = (size_t)(end - caller->in.data);
            gb_link_put(bridge->client, GB_WIRE_BRIDGE, 0, caller->in.data, length);
            gb_buffer_consume(&caller->in, length + 1);
            caller->asking = bridge->busy = true;
        }
    }
}

void gb_bridge_serve(gb_bridge *bridge, const gb_watches *watches)
{
    for (size_t i = bridge->count; i-- > 0;) {
        gb_bridge_caller *caller = &bridge->callers[i];
        if ((gb_watched(watches, caller->slot) && !transfer(caller)) ||
            (caller->ended && !caller->asking && !caller->in.length && !caller->out.length))
            hang_up(bridge, caller);
    }
    ask_next(bridge);
}

void gb_bridge_take_reply(gb_bridge *bridge, const gb_frame *reply)
{
    for (gb_bridge_caller *caller = bridge->callers; caller < bridge->callers + bridge->count;
         caller++)
        if (caller->asking) {
            gb_buffer_append(&caller->out, reply->data, reply->size);
            gb_buffer_append_text(&caller->out, "\n");
            caller->asking = false;
        }
    bridge->busy = false;
    ask_next(bridge);
}

void gb_bridge_free(gb_bridge *bridge)
{
    while (bridge && bridge->count)
        hang_up(bridge, &bridge->callers[bridge->count - 1]);
    free(bridge);
}
