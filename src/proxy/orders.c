#include "proxy/orders.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/unix.h"
#include "egress/control.h"
#include "egress/gateway.h"
#include "egress/policy.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#define ATTEMPTS_PER_GRANT_MAX 50000

typedef struct proxy {
    int control;
    gb_crew *crew;
    gb_resolver *resolver;
    gb_destination_list destinations;
    gb_gateway *gateway; /* while a grant is open */
} proxy;

/* What cannot be reported must not happen, so a failure ends the process and all its tunnels. */
static void send_report(const proxy *p, const gb_proxy_report *report)
{
    while (!gb_send_message(p->control, report, sizeof *report, -1, 0))
        if (errno != EAGAIN || !gb_wait_fd(p->control, POLLOUT, GB_NEVER))
            _exit(errno != EPIPE && errno != ECONNRESET);
}

static void report_decision(void *context, const gb_egress_decision *decision)
{
    send_report(context, &(gb_proxy_report){GB_PROXY_DECISION, *decision});
}

static void close_grant(proxy *p)
{
    gb_gateway_free(GB_TAKE(p->gateway));
    gb_destination_list_release(&p->destinations);
}

static void proxy_release(proxy *p)
{
    close_grant(p);
    gb_resolver_free(p->resolver);
}

static bool open_grant(proxy *p, gb_error *err)
{
    gb_session_terms terms = {.rule.allowed = p->destinations,
                              .resolver = p->resolver,
                              .report = report_decision,
                              .context = p,
                              .crew = p->crew};
    return gb_gateway_new(terms, ATTEMPTS_PER_GRANT_MAX, &p->gateway, err);
}

static bool follow(proxy *p, const gb_proxy_order *order, int *client, gb_error *err)
{
    switch (order->kind) {
    case GB_PROXY_DESTINATION:
        if (p->gateway || p->destinations.count == 2 * GB_DESTINATIONS_MAX)
            break;
        gb_destination_list_add(&p->destinations, &order->destination);
        return true;
    case GB_PROXY_OPEN:
        if (p->gateway)
            break;
        return open_grant(p, err);
    case GB_PROXY_CONNECTION:
        if (p->gateway && *client >= 0)
            gb_gateway_accept(p->gateway, gb_take_fd(client));
        return true;
    case GB_PROXY_CLOSE:
        close_grant(p);
        send_report(p, &(gb_proxy_report){.kind = GB_PROXY_CLOSED});
        return true;
    }
    return GB_FAIL(err, GB_INTERNAL, "the keeper sent order %u out of turn", order->kind);
}

bool gb_proxy_follow_orders(int control, gb_error *err)
{
    static gb_crew crew = {.mutex = PTHREAD_MUTEX_INITIALIZER};
    GB_CLEANUP(proxy_release)
    proxy p = {.control = control, .crew = &crew, .resolver = gb_resolver_new_in(&crew)};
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
