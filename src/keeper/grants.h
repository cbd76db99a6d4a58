/* Egress grants: the keeper's side of the proxy. A proxy that dies or misbehaves takes its tunnels
 * with it, and the next connection gets a new one. Nothing here waits for it. */
#ifndef GB_KEEPER_GRANTS_H
#define GB_KEEPER_GRANTS_H

#include "base/watches.h"
#include "egress/traffic.h"

/* Decisions that no client has stored yet. At this many, new connections are refused. */
#define GB_DECISIONS_WAITING_MAX 16384

/* One command's or process's. */
typedef struct gb_open_grant {
    struct gb_open_grant *next;
    uint32_t number;
    unsigned lists; /* gb_grant bits; 0 means no proxy at all */
    bool known;     /* to the proxy, which may still report on it */
    bool closed, disowned;
    bool wants_ends;     /* of connections, which an older client would take for decisions */
    int starts;          /* of a proxy, for its sake */
    gb_buffer decisions; /* of gb_egress_event */
} gb_open_grant;

typedef struct gb_grants {
    int proxy; /* the control socket, or -1 */
    size_t slot;
    gb_buffer orders;     /* that the socket has not taken yet */
    gb_open_grant *known; /* to the proxy */
    size_t decisions;     /* that wait, in all grants */
    int64_t drop_at;      /* of a proxy that is unused, or slow to close a grant */
} gb_grants;

/* Takes over the connection, unless it fails. */
bool gb_grants_connect(gb_grants *grants, gb_open_grant *grant, int *connection);

/* Gives a grant that goes on for another call its counts of attempts and starts again. */
void gb_grants_renew(gb_grants *grants, gb_open_grant *grant);

/* Starts to end its tunnels. It is `known` until its last decision is in. */
void gb_grants_close(gb_grants *grants, gb_open_grant *grant);

/* Nobody will store its decisions. It closes, and they are discarded. */
void gb_grants_disown(gb_grants *grants, gb_open_grant *grant);

/* Forgets the first `count` of its decisions. */
void gb_grants_consume(gb_grants *grants, gb_open_grant *grant, size_t count);

void gb_grants_watch(gb_grants *grants, gb_watches *watches);
void gb_grants_serve(gb_grants *grants, const gb_watches *watches);
void gb_grants_drop_proxy(gb_grants *grants);

#endif
