/* The server's connections, and how they are shared. No client without a token and no one tenant
 * can take them all: a full listener closes the connection that has gone longest without a request
 * let in, and a tenant's requests get half of any limit. A few connections past the limit are
 * always to be had, so that heartbeats are heard. Safe with threads. */
#ifndef GB_WORKER_FRONTS_HTTP_PEERS_H
#define GB_WORKER_FRONTS_HTTP_PEERS_H

#include "worker/common/principal.h"
#include "worker/common/quotas.h"
#include "worker/fronts/http/listeners.h"

#include <pthread.h>
#include <sys/queue.h>

typedef struct gb_http_peers {
    const gb_config *config;
    gb_quotas *quotas;
    pthread_mutex_t lock;
    LIST_HEAD(, gb_http_peer) all; /* the most recently used first */
} gb_http_peers;

typedef struct gb_http_peer {
    gb_http_peers *peers;
    const gb_listener *listener;
    struct MHD_Connection *handle;
    int socket;
    _Atomic int64_t deadline;     /* for the client's next move; GB_NEVER while the move is ours */
    _Atomic uint64_t large_bytes; /* of the JSON body that it holds */

    /* The rest belongs to peers.c, under its lock. */
    LIST_ENTRY(gb_http_peer) link;
    char tenant_id[GB_ID_SIZE]; /* of its latest request, or empty */
    bool in_use;                /* that request is in flight, within the tenant's share */
    bool upgrades;              /* that request does */
    bool surplus;               /* the tenant had its share of connections without this one */
    bool dropped;
} gb_http_peer;

/* On a full listener this closes a connection: the new one, if every other is in use. */
void gb_http_peer_add(gb_http_peer *peer);
void gb_http_peer_remove(gb_http_peer *peer);

/* Marks the connection as in use by a tenant, until it is released. An `essential` request goes on
 * past the tenant's share, but its connection may then be closed to make way for another. */
bool gb_http_peer_claim(gb_http_peer *peer, const gb_principal *principal, bool essential,
                        gb_error *err);
void gb_http_peer_release(gb_http_peer *peer);

/* Marks a claimed connection as upgraded. Those last long, so they get half of the tenant's share.
 */
bool gb_http_peer_claim_upgrade(gb_http_peer *peer, gb_error *err);

/* Adds to large_bytes, and fails if all connections or the tenant's then hold too much. A body that
 * is alone always fits. */
bool gb_http_peer_charge(gb_http_peer *peer, size_t size, gb_error *err);

/* Takes a gb_http_peers, as a ticker's context. */
void gb_http_peers_close_overdue(void *context);

#endif
