/* The outbound guard: how the worker requests a URL on a tenant's behalf. Each hop, the first and
 * every redirect, gets its socket from the policy function that the sandbox's proxy uses. */
#ifndef GB_WORKER_EGRESS_GUARD_H
#define GB_WORKER_EGRESS_GUARD_H

#include "worker/egress/journal.h"
#include "worker/egress/outbound.h"

typedef struct gb_guard {
    gb_rule rule;
    gb_uplink *uplink;
    gb_journal *journal; /* nothing is sent to a host until its decision is stored */
} gb_guard;

/* Refuses, and records, a URL that the rule rules out by name and port alone. Uses no network. */
bool gb_guard_screen(const gb_guard *guard, const gb_url *url, gb_error *err);

/* GB_CREDENTIAL_UNAVAILABLE unless the credential may be sent with this request. */
bool gb_guard_check_credential(const gb_credential *credential, const gb_url *url,
                               const char *method, gb_error *err);

/* Follows up to 10 redirects, and gives the last URL and its reply. Release both even after a
 * failure. The secret, and the request's own Authorization and Cookie, stop at the first hop to
 * another origin, and the secret goes with no hop outside its methods and paths. A refusal is
 * GB_POLICY_DENIED. */
bool gb_guard_fetch(const gb_guard *guard, const gb_outbound *request, gb_url *last,
                    gb_outbound_reply *reply, gb_error *err);

#endif
