#include "guest/detours.h"

#include "base/clock.h"
#include "base/fd.h"
#include "egress/head.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#define BLOCK_BYTES (16 * 1024)
#define REQUEST_TIMEOUT_MS 1000 /* after which a silent client is left to the proxy */

typedef enum stage {
    AWAITING_REQUEST,
    DIALLING,
    JOINED,
    DECLINED,
} stage;

/* One of the two sockets, with what was read from it and is still to be sent to the other. */
typedef struct side {
    int fd;
    gb_buffer unsent;
    bool ended;
    size_t slot;
} side;

typedef struct gb_detour {
    struct gb_detour *next;
    stage stage;
    int64_t deadline;
    size_t head_length;
    side client, server;
} detour;

static size_t count;

size_t gb_detours_count(void)
{
    return count;
}

static void discard(detour **link)
{
    detour *self = *link;
    *link = self->next;
    gb_close(&self->client.fd);
    gb_close(&self->server.fd);
    gb_buffer_release(&self->client.unsent);
    gb_buffer_release(&self->server.unsent);
    free(self);
    count--;
}

static stage dial(detour *self, uint16_t port)
{
    struct sockaddr_in6 address = {AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT, 0};
    int fd = self->server.fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return connect(fd, (struct sockaddr *)&address, sizeof address) == 0 || errno == EINPROGRESS
               ? DIALLING
               : DECLINED;
}

/* It only peeks, so that the proxy can still have the request. */
static stage read_request(detour *self)
{
    char block[BLOCK_BYTES];
    ssize_t size = recv(self->client.fd, block, sizeof block, MSG_PEEK);
    if (size <= 0)
        return size < 0 && errno == EAGAIN ? AWAITING_REQUEST : DECLINED;
    self->head_length = gb_head_length(&(gb_buffer){.data = block, .length = (size_t)size});
    gb_proxy_request request;
    if (!self->head_length ||
        !gb_proxy_request_read(block, self->head_length, &request, &self->client.unsent) ||
        (strcmp(request.host, "[::1]") != 0 && strcmp(request.host, "[::]") != 0))
        return DECLINED;
    if (request.tunnel)
        gb_buffer_append_text(&self->server.unsent, "HTTP/1.1 200 OK\r\n\r\n");
    return dial(self, request.port);
}

static stage join(detour *self)
{
    int cause = EIO;
    char head[BLOCK_BYTES];
    getsockopt(self->server.fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    return !cause && recv(self->client.fd, head, self->head_length, 0) == (ssize_t)self->head_length
               ? JOINED
               : DECLINED;
}

/* Moves one block, or the end, if both sockets are ready for that. */
static void carry(side *from, const side *to)
{
    if (from->ended)
        return;
    ssize_t size = 1;
    if (!from->unsent.length) {
        size = recv(from->fd, gb_buffer_reserve(&from->unsent, BLOCK_BYTES), BLOCK_BYTES, 0);
        gb_buffer_commit(&from->unsent, (size_t)GB_MAX(size, 0));
    }
    if (size > 0)
        size = send(to->fd, from->unsent.data, from->unsent.length, MSG_NOSIGNAL);
    if (size > 0) {
        gb_buffer_consume(&from->unsent, (size_t)size);
    } else if (size == 0 || errno != EAGAIN) {
        from->ended = true;
        shutdown(to->fd, SHUT_WR);
    }
}

/* Returns whether the connection is over or passed on, and so is gone from `link`. */
static bool conclude(detour **link, const gb_detour_exit *to_proxy)
{
    detour *self = *link;
    if (self->stage == DECLINED)
        to_proxy->pass_on(to_proxy->context, gb_take_fd(&self->client.fd));
    else if (!self->client.ended || !self->server.ended)
        return false;
    discard(link);
    return true;
}

void gb_detours_add(gb_detours *detours, int client, const gb_detour_exit *to_proxy)
{
    detour *self = gb_alloc(sizeof *self);
    *self = (detour){detours->first, .deadline = gb_now_ms() + REQUEST_TIMEOUT_MS,
                     .client.fd = client, .server.fd = -1};
    detours->first = self;
    count++;
    self->stage = read_request(self);
    conclude(&detours->first, to_proxy);
}

static void watch_side(side *from, const side *to, gb_watches *watches)
{
    from->slot = from->ended           ? 0
                 : from->unsent.length ? gb_watch(watches, to->fd, POLLOUT)
                                       : gb_watch(watches, from->fd, POLLIN);
}

void gb_detours_watch(gb_detours *detours, gb_watches *watches)
{
    for (detour *each = detours->first; each; each = each->next)
        if (each->stage == AWAITING_REQUEST) {
            each->client.slot = gb_watch(watches, each->client.fd, POLLIN);
            gb_watch_until(watches, each->deadline);
        } else if (each->stage == DIALLING) {
            each->server.slot = gb_watch(watches, each->server.fd, POLLOUT);
        } else {
            watch_side(&each->client, &each->server, watches);
            watch_side(&each->server, &each->client, watches);
        }
}

static void advance(detour *self, const gb_watches *watches)
{
    if (self->stage == AWAITING_REQUEST) {
        if (gb_watched(watches, self->client.slot))
            self->stage = read_request(self);
        else if (gb_now_ms() >= self->deadline)
            self->stage = DECLINED;
    } else if (self->stage == DIALLING) {
        if (gb_watched(watches, self->server.slot))
            self->stage = join(self);
    } else {
        if (gb_watched(watches, self->client.slot))
            carry(&self->client, &self->server);
        if (gb_watched(watches, self->server.slot))
            carry(&self->server, &self->client);
    }
}

void gb_detours_serve(gb_detours *detours, const gb_watches *watches,
                      const gb_detour_exit *to_proxy)
{
    for (detour **link = &detours->first; *link;) {
        advance(*link, watches);
        if (!conclude(link, to_proxy))
            link = &(*link)->next;
    }
}

void gb_detours_close(gb_detours *detours)
{
    while (detours->first)
        discard(&detours->first);
}
