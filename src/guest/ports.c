#include "guest/ports.h"

#include "base/clock.h"
#include "base/fd.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

/* A listener whose queue is full answers nothing. */
#define CONNECT_TIMEOUT_MS 10000

typedef struct gb_port_attempt {
    struct gb_port_attempt *next;
    uint32_t id;
    uint16_t port;
    int family, fd;
    size_t slot;
    int64_t deadline;
} attempt;

/* Returns an errno, which is EINPROGRESS if the answer is still to come. */
static int dial(attempt *self, int family)
{
    struct sockaddr_in four = {AF_INET, htons(self->port), {htonl(INADDR_LOOPBACK)}, {0}};
    struct sockaddr_in6 six = {AF_INET6, htons(self->port), 0, IN6ADDR_LOOPBACK_INIT, 0};
    gb_close(&self->fd);
    self->family = family;
    self->fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (self->fd < 0)
        return errno;
    setsockopt(self->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    int result = family == AF_INET ? connect(self->fd, (struct sockaddr *)&four, sizeof four)
                                   : connect(self->fd, (struct sockaddr *)&six, sizeof six);
    return result == 0 ? 0 : errno;
}

/* Returns whether the attempt was answered, and so is gone from `link`. */
static bool conclude(attempt **link, gb_relay *relay, int cause)
{
    attempt *self = *link;
    if (cause == ECONNREFUSED && self->family == AF_INET)
        cause = dial(self, AF_INET6);
    if (cause == EINPROGRESS)
        return false;
    if (cause && cause != ETIMEDOUT && self->family == AF_INET6)
        cause = ECONNREFUSED; /* A kernel may have no IPv6. */
    gb_link_put_number(relay->channel, GB_CHANNEL_OPENED, self->id, (uint32_t)cause);
    if (!cause)
        gb_relay_add(relay, self->id, gb_take_fd(&self->fd), GB_STREAM_SOCKET, 0);
    gb_close(&self->fd);
    *link = self->next;
    free(self);
    return true;
}

void gb_ports_connect(gb_ports *ports, gb_relay *relay, uint32_t id, uint16_t port)
{
    attempt *self = gb_alloc(sizeof *self);
    *self = (attempt){ports->attempts, id, port, .fd = -1,
                      .deadline = gb_now_ms() + CONNECT_TIMEOUT_MS};
    ports->attempts = self;
    conclude(&ports->attempts, relay, dial(self, AF_INET));
}

void gb_ports_watch(gb_ports *ports, gb_watches *watches)
{
    for (attempt *each = ports->attempts; each; each = each->next) {
        each->slot = gb_watch(watches, each->fd, POLLOUT);
        gb_watch_until(watches, each->deadline);
    }
}

void gb_ports_serve(gb_ports *ports, gb_relay *relay, const gb_watches *watches)
{
    for (attempt **link = &ports->attempts; *link;) {
        int cause = gb_now_ms() < (*link)->deadline ? EINPROGRESS : ETIMEDOUT;
        if (gb_watched(watches, (*link)->slot))
            getsockopt((*link)->fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
        if (!conclude(link, relay, cause))
            link = &(*link)->next;
    }
}
