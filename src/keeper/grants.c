#include "keeper/grants.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/unix.h"
#include "egress/control.h"
#include "keeper/executor.h"

#include <errno.h>
#include <sys/socket.h>

#define CLOSE_TIMEOUT_MS 5000
#define UNUSED_MS 30000 /* A new proxy also sees a resolv.conf that was replaced. */
#define STARTS_MAX 8    /* for one grant */
#define REPORTS_PER_PASS 64

typedef struct waiting_order {
    gb_proxy_order order;
    int fd;
} waiting_order;

void gb_grants_drop_proxy(gb_grants *grants)
{
    gb_close(&grants->proxy);
    grants->slot = 0;
    for (; grants->orders.length; gb_buffer_consume(&grants->orders, sizeof(waiting_order)))
        gb_close(&((waiting_order *)grants->orders.data)->fd);
    gb_buffer_release(&grants->orders);
    for (; grants->known; grants->known = grants->known->next)
        grants->known->known = false;
}

/* False if the proxy has gone. */
static bool send_orders(gb_grants *grants)
{
    for (; grants->orders.length; gb_buffer_consume(&grants->orders, sizeof(waiting_order))) {
        waiting_order *first = (waiting_order *)grants->orders.data;
        if (!gb_send_message(grants->proxy, &first->order, sizeof first->order, first->fd,
                             MSG_DONTWAIT))
            return errno == EAGAIN;
        gb_close(&first->fd);
    }
    return true;
}

static void queue(gb_grants *grants, gb_proxy_order_kind kind, const gb_open_grant *grant, int fd)
{
    waiting_order waiting = {{kind, grant->number, grant->lists}, fd};
    gb_buffer_append(&grants->orders, &waiting, sizeof waiting);
}

static void set_drop_time(gb_grants *grants)
{
    grants->drop_at = grants->known ? GB_NEVER : gb_now_ms() + UNUSED_MS;
    for (const gb_open_grant *each = grants->known; each; each = each->next)
        if (each->closed)
            grants->drop_at = gb_now_ms() + CLOSE_TIMEOUT_MS;
}

bool gb_grants_connect(gb_grants *grants, gb_open_grant *grant, int *connection)
{
    if (!grant->lists || grant->closed || grants->decisions >= GB_DECISIONS_WAITING_MAX ||
        grants->orders.length >= GB_PROXY_CONNECTIONS_MAX * sizeof(waiting_order))
        return false;
    if (grants->proxy < 0 && grant->starts++ < STARTS_MAX)
        gb_ask_executor(GB_MONITOR_PROXY, &grants->proxy);
    if (grants->proxy < 0 || !gb_set_nonblocking(grants->proxy))
        return false;
    if (!grant->known) {
        grant->known = true;
        grant->next = grants->known;
        grants->known = grant;
        if (!grant->next)
            set_drop_time(grants);
    }
    queue(grants, GB_PROXY_CONNECTION, grant, gb_take_fd(connection));
    return true;
}

void gb_grants_renew(gb_grants *grants, gb_open_grant *grant)
{
    grant->starts = 0;
    if (grant->known && !grant->closed)
        queue(grants, GB_PROXY_RENEW, grant, -1);
}

void gb_grants_close(gb_grants *grants, gb_open_grant *grant)
{
    if (grant->known && !grant->closed) {
        queue(grants, GB_PROXY_CLOSE, grant, -1);
        grants->drop_at = GB_MIN(grants->drop_at, gb_now_ms() + CLOSE_TIMEOUT_MS);
    }
    grant->closed = true;
}

void gb_grants_consume(gb_grants *grants, gb_open_grant *grant, size_t count)
{
    grants->decisions -= count;
    if (count * sizeof(gb_egress_event) == grant->decisions.length)
        gb_buffer_release(&grant->decisions);
    else
        gb_buffer_consume(&grant->decisions, count * sizeof(gb_egress_event));
}

void gb_grants_disown(gb_grants *grants, gb_open_grant *grant)
{
    grant->disowned = true;
    gb_grants_close(grants, grant);
    gb_grants_consume(grants, grant, grant->decisions.length / sizeof(gb_egress_event));
}

void gb_grants_watch(gb_grants *grants, gb_watches *watches)
{
    /* What a proxy that has gone said last is still read. */
    bool writable = send_orders(grants);
    grants->slot = gb_watch(watches, grants->proxy,
                            POLLIN | (writable && grants->orders.length ? POLLOUT : 0));
    if (grants->proxy >= 0)
        gb_watch_until(watches, grants->drop_at);
}

static bool take_report(gb_grants *grants, const gb_proxy_report *report)
{
    gb_open_grant **link = &grants->known;
    while (*link && (*link)->number != report->grant)
        link = &(*link)->next;
    gb_open_grant *grant = *link;
    if (!grant || grants->decisions >= 2 * GB_DECISIONS_WAITING_MAX)
        return false;
    gb_egress_event event = {report->decision, report->traffic, report->kind == GB_PROXY_ENDED};
    if (report->kind != GB_PROXY_CLOSED) {
        if (grant->disowned || (event.is_end && !grant->wants_ends))
            return true;
        gb_buffer_append(&grant->decisions, &event, sizeof event);
        grants->decisions++;
        return true;
    }
    if (!grant->closed)
        return false;
    grant->known = false;
    *link = grant->next;
    set_drop_time(grants);
    return true;
}

void gb_grants_serve(gb_grants *grants, const gb_watches *watches)
{
    bool sound = true;
    for (int i = 0; sound && i < REPORTS_PER_PASS && gb_watched(watches, grants->slot); i++) {
        gb_proxy_report report;
        ssize_t size = gb_receive_message(grants->proxy, &report, sizeof report, NULL);
        if (size < 0 && errno == EAGAIN)
            break;
        sound = size > 0 && gb_proxy_report_is_valid(&report, (size_t)size) &&
                take_report(grants, &report);
    }
    if (!sound || (grants->proxy >= 0 && gb_now_ms() >= grants->drop_at))
        gb_grants_drop_proxy(grants);
}
