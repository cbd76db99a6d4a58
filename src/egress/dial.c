#include "egress/dial.h"

#include "base/clock.h"
#include "base/fd.h"
#include "egress/waiting.h"

#include <errno.h>
#include <netinet/tcp.h>

#define DIAL_MS 20000
#define HEAD_START_MS 250

typedef struct race {
    struct pollfd attempts[GB_ROUTE_MAX + 1];
    size_t started, running;
} race;

static void abandon(race *r)
{
    for (size_t i = 0; i < r->started; i++)
        gb_close(&r->attempts[i].fd);
}

static int start_connecting(const gb_address *address)
{
    int family = address->any.sa_family, on = 1;
    socklen_t size = family == AF_INET ? sizeof address->v4 : sizeof address->v6;
    GB_AUTO_CLOSE int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        (connect(fd, &address->any, size) != 0 && errno != EINPROGRESS))
        return -1;
    return gb_take_fd(&fd);
}

static void start_next(race *r, const gb_route *route)
{
    for (int fd = -1; fd < 0 && r->started < route->count; r->started++) {
        fd = start_connecting(&route->addresses[r->started]);
        r->attempts[r->started] = (struct pollfd){.fd = fd, .events = POLLOUT};
        r->running += fd >= 0;
    }
}

static bool find_winner(race *r, size_t *winner)
{
    for (size_t i = 0; i < r->started; i++) {
        if (r->attempts[i].revents & (POLLERR | POLLHUP)) {
            gb_close(&r->attempts[i].fd);
            r->running--;
        } else if (r->attempts[i].revents & POLLOUT) {
            *winner = i;
            return true;
        }
    }
    return false;
}

int gb_dial(const gb_route *route, const gb_cancel *cancel, size_t *chosen)
{
    GB_CLEANUP(abandon) race r = {0};
    int64_t deadline = gb_now_ms() + DIAL_MS;
    while (gb_now_ms() < deadline && !gb_cancel_fired(cancel)) {
        start_next(&r, route);
        if (r.running == 0)
            break;
        int64_t until = r.started < route->count ? gb_now_ms() + HEAD_START_MS : deadline;
        if (gb_poll_unless(cancel, r.attempts, r.started, until) && find_winner(&r, chosen))
            return gb_take_fd(&r.attempts[*chosen].fd);
    }
    return -1;
}
