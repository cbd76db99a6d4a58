/* One client of the proxy, from its request to the end of its tunnel. It runs on a thread of its
 * own, in glovebox-proxy or in the owner of a transport, and trusts nothing that it reads. */
#ifndef GB_EGRESS_SESSION_H
#define GB_EGRESS_SESSION_H

#include "egress/decide.h"
#include "egress/traffic.h"

#include <stdatomic.h>

/* What the sessions of one grant share. */
typedef struct gb_session_terms {
    gb_rule rule;
    gb_resolver *resolver;
    const gb_cancel *closing;
    void (*report)(void *context, const gb_egress_event *event); /* from any thread */
    void *context;
    atomic_int *wide_places; /* for downloads; see relay.h */
    gb_crew *crew;           /* for the sessions' threads, or NULL */
} gb_session_terms;

/* `client` is non-blocking, and stays the caller's to close. */
void gb_session_serve(const gb_session_terms *terms, int client);

/* Answers with a refusal, without reading or waiting. It reports nothing. */
void gb_session_refuse(int client, gb_reason reason, const gb_egress_decision *decision);

#endif
