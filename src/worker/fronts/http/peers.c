#include "worker/fronts/http/peers.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/lock.h"

#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>

#define LARGEST_BODIES_HELD 32
#define CONNECTIONS_FOR_A_SPARE 8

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
    uint64_t others = 0, unused = 0;
    gb_http_peer *least_used = peer, *surplus = NULL;
    for (gb_http_peer *one = LIST_FIRST(&peers->all); one; one = LIST_NEXT(one, link)) {
        if (one->listener != peer->listener || one->dropped)
            continue;
        others++;
        if (one->in_use)
            continue;
        unused++;
        least_used = one;
        if (one->surplus && one->deadline != GB_NEVER)
            surplus = one;
    }
    LIST_INSERT_HEAD(&peers->all, peer, link);
    /* No more than `most` are ever in use, so the spares bound the total. */
    uint64_t most = peers->config->worker.max_connections;
    if (others >= most && unused * CONNECTIONS_FOR_A_SPARE >= most)
        drop(surplus ? surplus : least_used);
}

void gb_http_peer_remove(gb_http_peer *peer)
{
    GB_LOCKED(&peer->peers->lock);
    LIST_REMOVE(peer, link);
}

static void move_to_front(gb_http_peer *peer)
{
    LIST_REMOVE(peer, link);
    LIST_INSERT_HEAD(&peer->peers->all, peer, link);
}

bool gb_http_peer_claim(gb_http_peer *peer, const gb_principal *principal, bool essential,
                        gb_error *err)
{
    gb_http_peers *peers = peer->peers;
    if (!*principal->tenant_id)
        return true;
    GB_LOCKED(&peers->lock);
    /* Its request had arrived, but nobody would hear the answer. */
    if (peer->dropped)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the connection was closed: try again");
    uint64_t in_use = 0, own = 0, own_in_use = 0;
    for (const gb_http_peer *one = LIST_FIRST(&peers->all); one; one = LIST_NEXT(one, link)) {
        if (one == peer || one->listener != peer->listener)
            continue;
        bool is_own = strcmp(one->tenant_id, principal->tenant_id) == 0;
        in_use += one->in_use;
        own += is_own && !one->dropped;
        own_in_use += is_own && one->in_use;
    }
    uint64_t most = peers->config->worker.max_connections,
             share = tenants_share(peers->config, most);
    GB_SET_STRING(peer->tenant_id, principal->tenant_id);
    peer->surplus = own >= share;
    peer->in_use = own_in_use < share && in_use < most;
    move_to_front(peer);
    if (peer->in_use || essential)
        return true;
    gb_error_set(err, GB_EXECUTION_UNAVAILABLE,
                 "the tenant has %" PRIu64
                 " requests in flight, which is %s http.max_connections: wait for one to end",
                 own_in_use, own_in_use < share ? "all that others have left of" : "its share of");
    return gb_quotas_count_refusal(peers->quotas, "max_connections");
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
    if (peer->upgrades)
        return true;
    gb_error_set(err, GB_EXECUTION_UNAVAILABLE,
                 "the tenant has %" PRIu64 " tunnels and attached processes, which is half of its "
                 "share of http.max_connections: close one",
                 count);
    return gb_quotas_count_refusal(peers->quotas, "upgrades");
}

void gb_http_peer_release(gb_http_peer *peer)
{
    GB_LOCKED(&peer->peers->lock);
    if (peer->in_use)
        move_to_front(peer);
    peer->in_use = peer->upgrades = false;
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
    if (held == peer->large_bytes ||
        (held <= budget && own <= tenants_share(peers->config, budget)))
        return true;
    gb_error_set(err, GB_EXECUTION_UNAVAILABLE,
                 "large requests in flight have filled the room that http.max_body_bytes gives "
                 "them: try again");
    return gb_quotas_count_refusal(peers->quotas, "bodies");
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
