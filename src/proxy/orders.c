#include "proxy/orders.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/unix.h"
#include "egress/control.h"
#include "egress/gateway.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#define ATTEMPTS_PER_GRANT_MAX 50000

typedef struct grant {
    int control;
    uint32_t number;
    gb_destination_list destinations;
    gb_gateway *gateway; /* NULL in a free place */
} grant;

typedef struct proxy {
    int control;
    const gb_egress_policy *policy;
    const gb_upstream *upstream;
    gb_crew *crew;
    gb_resolver *resolver;
    grant grants[GB_PROXY_GRANTS_MAX];
} proxy;

/* What cannot be reported must not happen, so a failure ends the process and all its tunnels. */
static void send_report(int control, const gb_proxy_report *report)
{
    while (!gb_send_message(control, report, sizeof *report, -1, 0))
        if (errno != EAGAIN || !gb_wait_fd(control, POLLOUT, GB_NEVER))
            _exit(errno != EPIPE && errno != ECONNRESET);
}

static void report_event(void *context, const gb_egress_event *event)
{
    const grant *under = context;
    send_report(under->control,
                &(gb_proxy_report){event->is_end ? GB_PROXY_ENDED : GB_PROXY_DECISION,
                                   under->number, event->decision, event->traffic});
}

static void close_grant(grant *open)
{
    gb_gateway_free(GB_TAKE(open->gateway));
    gb_destination_list_release(&open->destinations);
}

static void proxy_release(proxy *p)
{
    for (size_t i = 0; i < GB_COUNT(p->grants); i++)
        close_grant(&p->grants[i]);
    gb_resolver_free(p->resolver);
}

/* The open grant of that number, or else a free place, or NULL. */
static grant *find_grant(proxy *p, uint32_t number)
{
    grant *vacant = NULL;
    for (grant *each = p->grants; each < p->grants + GB_COUNT(p->grants); each++)
        if (!each->gateway)
            vacant = each;
        else if (each->number == number)
            return each;
    return vacant;
}

static bool open_grant(proxy *p, const gb_proxy_order *order, grant *place, gb_error *err)
{
    *place = (grant){p->control, order->grant, gb_egress_granted(p->policy, order->lists), NULL};
    gb_session_terms terms = {.rule = {place->destinations, .upstream = p->upstream},
                              .resolver = p->resolver,
                              .report = report_event,
                              .context = place,
                              .crew = p->crew};
    return gb_gateway_new(terms, ATTEMPTS_PER_GRANT_MAX, &place->gateway, err);
}

static bool follow(proxy *p, const gb_proxy_order *order, int *client, gb_error *err)
{
    grant *place = find_grant(p, order->grant);
    if (order->kind == GB_PROXY_CLOSE) {
        if (place)
            close_grant(place);
        send_report(p->control, &(gb_proxy_report){.kind = GB_PROXY_CLOSED, .grant = order->grant});
        return true;
    }
    if (order->kind == GB_PROXY_RENEW) {
        if (place && place->gateway)
            gb_gateway_renew(place->gateway);
        return true;
    }
    if (order->kind != GB_PROXY_CONNECTION || !place)
        return GB_FAIL(err, GB_INTERNAL, "the keeper sent order %u out of turn", order->kind);
    if (!place->gateway && !open_grant(p, order, place, err))
        return false;
    if (*client >= 0)
        gb_gateway_accept(place->gateway, gb_take_fd(client));
    return true;
}

bool gb_proxy_follow_orders(int control, const gb_egress_policy *policy,
                            const gb_upstream *upstream, gb_error *err)
{
    static gb_crew crew = {.mutex = PTHREAD_MUTEX_INITIALIZER};
    GB_CLEANUP(proxy_release)
    proxy p = {control, policy, upstream, &crew, .resolver = gb_resolver_new_in(&crew)};
    for (;;) {
        gb_proxy_order order;
        GB_AUTO_CLOSE int client = -1;
        ssize_t size = gb_receive_message(control, &order, sizeof order, &client);
        if (size < 0 && errno == EAGAIN && gb_wait_fd(control, POLLIN, GB_NEVER))
            continue;
        if (size == 0 || (size < 0 && errno == ECONNRESET))
            return true;
        if (size != sizeof order)
            return GB_FAIL(err, GB_INTERNAL, "descriptor %d did not give an order", control);
        if (!follow(&p, &order, &client, err))
            return false;
    }
}
