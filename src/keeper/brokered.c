#include "keeper/brokered.h"

#include "base/clock.h"
#include "base/fd.h"
#include "egress/head.h"
#include "egress/policy.h"
#include "wire/relay.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#define WAIT_MS 30000 /* for the first line, and again for a worker */
#define NO_WORKER                                                                                  \
    "HTTP/1.1 503 Service Unavailable (no worker answers for this host)\r\n"                       \
    "Content-Length: 0\r\nConnection: close\r\n\r\n"

typedef struct waiting {
    int fd;
    uint32_t stream;
    int64_t deadline;
    bool for_worker;
} waiting;

static size_t count_of(const gb_brokered *self)
{
    return self->waiting.length / sizeof(waiting);
}

static waiting *at(const gb_brokered *self, size_t index)
{
    return (waiting *)self->waiting.data + index;
}

gb_brokered gb_brokered_for(const gb_broker_order *order)
{
    gb_brokered made = {0};
    GB_SET_STRING(made.id, order->id);
    for (size_t i = 0; i < order->hosts.count; i++)
        gb_destination_list_add(&made.hosts, &order->hosts.items[i]);
    return made;
}

bool gb_brokered_add(gb_brokered *self, int *connection, uint32_t stream)
{
    if (count_of(self) >= GB_STREAMS_MAX)
        return false;
    waiting one = {gb_take_fd(connection), stream, gb_now_ms() + WAIT_MS, false};
    gb_buffer_append(&self->waiting, &one, sizeof one);
    return true;
}

/* The proxy reads the line with the same function, so it gets no request for these hosts. */
static bool names_host(const gb_brokered *self, char *line, size_t length)
{
    GB_AUTO_BUFFER unused = {0};
    gb_proxy_request request;
    line[length] = '\n';
    return gb_proxy_request_read(line, length + 1, &request, &unused) &&
           gb_destination_list_covers(&self->hosts, request.host, request.port);
}

/* Only this loop writes to the connection, so it needs no watch of its own. */
static void sort(const gb_brokered *self, waiting *one, gb_grants *grants, gb_open_grant *grant)
{
    static char seen[GB_HEAD_BYTES_MAX + 1];
    ssize_t size = recv(one->fd, seen, GB_HEAD_BYTES_MAX, MSG_PEEK | MSG_DONTWAIT);
    const char *end = size > 0 ? memchr(seen, '\n', (size_t)size) : NULL;
    if (!end && (size < 0 ? errno == EAGAIN : size > 0 && size < GB_HEAD_BYTES_MAX))
        return;
    one->for_worker = end && names_host(self, seen, (size_t)(end - seen) + 1);
    one->deadline = gb_now_ms() + WAIT_MS;
    if (!one->for_worker && !gb_grants_connect(grants, grant, &one->fd))
        gb_close(&one->fd);
}

void gb_brokered_sort(gb_brokered *self, gb_grants *grants, gb_open_grant *grant)
{
    size_t kept = 0;
    for (size_t i = 0; i < count_of(self); i++) {
        waiting *one = at(self, i);
        if (one->fd >= 0 && !one->for_worker)
            sort(self, one, grants, grant);
        if (one->fd >= 0 && gb_now_ms() >= one->deadline) {
            if (one->for_worker)
                send(one->fd, NO_WORKER, strlen(NO_WORKER), MSG_NOSIGNAL | MSG_DONTWAIT);
            gb_close(&one->fd);
        }
        if (one->fd >= 0)
            *at(self, kept++) = *one;
    }
    gb_buffer_truncate(&self->waiting, kept * sizeof(waiting));
}

void gb_brokered_watch(const gb_brokered *self, gb_watches *watches)
{
    for (size_t i = 0; i < count_of(self); i++)
        gb_watch_until(watches, at(self, i)->deadline);
}

int gb_brokered_take(gb_brokered *self, uint32_t *stream)
{
    for (size_t i = 0; i < count_of(self); i++)
        if (at(self, i)->for_worker && at(self, i)->fd >= 0) {
            *stream = at(self, i)->stream;
            return gb_take_fd(&at(self, i)->fd);
        }
    return -1;
}

void gb_brokered_release(gb_brokered *self)
{
    for (size_t i = 0; i < count_of(self); i++)
        gb_close(&at(self, i)->fd);
    gb_buffer_release(&self->waiting);
    gb_destination_list_release(&self->hosts);
}
