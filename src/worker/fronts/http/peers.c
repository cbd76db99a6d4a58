#include "worker/fronts/http/peers.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/lock.h"

#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>

#define LARGEST_BODIES_HELD 32

static void drop(gb_http_peer *peer)
{
    peer->dropped = true;
    shutdown(peer->socket, SHUT_RDWR);
}

/* auth_mode dev has only one tenant. */
static uint64_t tenants_share(const gb_config *config, uint64_t whole)
{
    return config->service.auth_mode == GB_AUTH_TOKEN ? whole / 2 : whole;
}

void gb_http_peer_add(gb_http_peer *peer)
{
    gb_http_peers *peers = peer->peers;
    GB_LOCKED(&peers->lock);
    uint64_t others = 0;
    gb_http_peer *least_used = peer;
    for (gb_http_peer *one = LIST_FIRST(&peers->all); one; one = LIST_NEXT(one, link))
        if (one->listener == peer->listener && !one->dropped) {
            others++;
            if (!*one->tenant_id)
                least_used = one;
        }
    LIST_INSERT_HEAD(&peers->all, peer, link);
    if (others >= peers->config->worker.max_connections)
        drop(least_used);
}

void gb_http_peer_remove(gb_http_peer *peer)
{
    GB_LOCKED(&peer->peers->lock);
    LIST_REMOVE(peer, link);
}

bool gb_http_peer_claim(gb_http_peer *peer, const gb_principal *principal, gb_error *err)
{
    gb_http_peers *peers = peer->peers;
    if (!*principal->tenant_id)
        return true;
    GB_LOCKED(&peers->lock);
    /* Its request had arrived, but nobody would hear the answer. */
    if (peer->dropped)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the connection was closed: try again");
    uint64_t count = 0;
    for (const gb_http_peer *one = LIST_FIRST(&peers->all); one; one = LIST_NEXT(one, link))
        count +=
            one->listener == peer->listener && strcmp(one->tenant_id, principal->tenant_id) == 0;
    if (count >= tenants_share(peers->config, peers->config->worker.max_connections))
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "the tenant has %" PRIu64 " requests in flight, which is its share of "
                       "http.max_connections: wait for one to end",
                       count);
    return GB_SET_STRING(peer->tenant_id, principal->tenant_id);
}

bool gb_http_peer_claim_upgrade(gb_http_peer *peer, gb_error *err)
{
    gb_http_peers *peers = peer->peers;
    GB_LOCKED(&peers->lock);
    uint64_t count = 0;
    for (const gb_http_peer *one = LIST_FIRST(&peers->all); one; one = LIST_NEXT(one, link))
        count += one->upgrades && one->listener == peer->listener &&
                 strcmp(one->tenant_id, peer->tenant_id) == 0;
    peer->upgrades =
        2 * count < tenants_share(peers->config, peers->config->worker.max_connections);
    return peer->upgrades || GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                                     "the tenant has %" PRIu64
                                     " tunnels and attached processes, which is half of its "
                                     "share of http.max_connections: close one",
                                     count);
}

void gb_http_peer_release(gb_http_peer *peer)
{
    GB_LOCKED(&peer->peers->lock);
    if (!*peer->tenant_id)
        return;
    *peer->tenant_id = '\0';
    peer->upgrades = false;
    LIST_REMOVE(peer, link);
    LIST_INSERT_HEAD(&peer->peers->all, peer, link);
}

bool gb_http_peer_charge(gb_http_peer *peer, size_t size, gb_error *err)
{
    gb_http_peers *peers = peer->peers;
    GB_LOCKED(&peers->lock);
    peer->large_bytes += size;
    uint64_t held = 0, own = 0;
    for (const gb_http_peer *one = LIST_FIRST(&peers->all); one; one = LIST_NEXT(one, link)) {
        held += one->large_bytes;
        own += strcmp(one->tenant_id, peer->tenant_id) == 0 ? one->large_bytes : 0;
    }
    uint64_t budget = LARGEST_BODIES_HELD * peers->config->worker.max_body_bytes;
    return (held <= budget && own <= tenants_share(peers->config, budget)) ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                   "too many large requests are in flight: try again");
}

/* libmicrohttpd's own timeout restarts at every byte, so a trickle would never meet it. */
void gb_http_peers_close_overdue(void *context)
{
    gb_http_peers *peers = context;
    GB_LOCKED(&peers->lock);
    for (gb_http_peer *one = LIST_FIRST(&peers->all); one; one = LIST_NEXT(one, link))
        if (one->deadline <= gb_now_ms())
            drop(one);
}
