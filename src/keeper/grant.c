#include "keeper/grant.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/unix.h"
#include "egress/control.h"
#include "egress/policy.h"
#include "keeper/keeper.h"
#include "wire/protocol.h"

#include <errno.h>
#include <sys/socket.h>

#define PATIENCE_MS 5000
#define STARTS_MAX 8 /* in one call */

static void abandon(gb_open_grant *grant)
{
    gb_close(grant->proxy);
    grant->told = false;
}

struct pollfd gb_grant_watch(const gb_open_grant *grant)
{
    return (struct pollfd){.fd = grant->told ? *grant->proxy : -1, .events = POLLIN};
}

void gb_grant_serve(gb_open_grant *grant)
{
    gb_proxy_report report;
    ssize_t size = gb_receive_message(*grant->proxy, &report, sizeof report, NULL);
    if (size <= 0 || !gb_proxy_report_is_valid(&report, (size_t)size))
        abandon(grant);
    else if (report.kind == GB_PROXY_DECISION)
        gb_wire_put(grant->client, GB_WIRE_DECISION, gb_decision_encode(&report.decision));
    else
        grant->told = false;
}

/* Takes in reports while it waits, since the proxy may be waiting to send one. */
static bool order(gb_open_grant *grant, gb_proxy_order message, int fd)
{
    int64_t deadline = gb_now_ms() + PATIENCE_MS;
    while (*grant->proxy >= 0) {
        if (gb_send_message(*grant->proxy, &message, sizeof message, fd, MSG_DONTWAIT))
            return true;
        struct pollfd watch = {.fd = *grant->proxy, .events = POLLIN | POLLOUT};
        if (errno != EAGAIN || gb_now_ms() > deadline ||
            poll(&watch, 1, gb_poll_timeout(deadline)) == 0)
            abandon(grant);
        else if (watch.revents & POLLIN)
            gb_grant_serve(grant);
    }
    return false;
}

static bool tell(gb_open_grant *grant)
{
    if (*grant->proxy < 0 && grant->starts++ < STARTS_MAX)
        gb_plead(GB_PLEA_PROXY, grant->proxy);
    for (size_t i = 0; i < grant->destinations.count; i++)
        order(grant, (gb_proxy_order){GB_PROXY_DESTINATION, grant->destinations.items[i]}, -1);
    grant->told = order(grant, (gb_proxy_order){.kind = GB_PROXY_OPEN}, -1);
    return grant->told;
}

bool gb_grant_connect(gb_open_grant *grant, int connection)
{
    /* The first attempt may be what finds the proxy dead. */
    for (int attempt = 0; attempt < 2 && grant->destinations.count; attempt++)
        if ((grant->told || tell(grant)) &&
            order(grant, (gb_proxy_order){.kind = GB_PROXY_CONNECTION}, connection))
            return true;
    return false;
}

void gb_grant_close(gb_open_grant *grant)
{
    int64_t deadline = gb_now_ms() + PATIENCE_MS;
    if (grant->told)
        order(grant, (gb_proxy_order){.kind = GB_PROXY_CLOSE}, -1);
    while (grant->told)
        if (gb_now_ms() < deadline && gb_wait_fd(*grant->proxy, POLLIN, deadline))
            gb_grant_serve(grant);
        else
            abandon(grant);
    gb_destination_list_release(&grant->destinations);
}
