/* The one policy function. The sandbox's proxy, the two transports and the worker's guard all get
 * their sockets here, in one sequence: match the name, resolve it once, check every address, and
 * dial one of those. It trusts the rule, and neither the name nor the resolver's answer. */
#ifndef GB_EGRESS_DECIDE_H
#define GB_EGRESS_DECIDE_H

#include "egress/resolver.h"
#include "egress/upstream.h"

#include <glovebox/egress.h>

/* All zero refuses everything. */
typedef struct gb_rule {
    gb_destination_list allowed;
    /* If set, port 443 of any public name takes the place of the list, and each reason starts with
     * this word. */
    const char *transport;
    const gb_upstream *upstream; /* dialled in place of the address, unless NULL or all zero */
} gb_rule;

/* The first step alone, which uses no network. It starts `decision` with the host and the port. */
gb_reason gb_rule_match(const gb_rule *rule, const char *host, size_t host_length, uint16_t port,
                        gb_egress_decision *decision);

/* Fills in the outcome and the time. */
void gb_rule_conclude(const gb_rule *rule, gb_reason reason, gb_egress_decision *decision);

/* The whole sequence, which always concludes `decision`. With GB_REASON_ALLOWED, `socket` is
 * connected and non-blocking. A NULL `socket` stops short of dialling. */
gb_reason gb_egress_decide(const gb_rule *rule, gb_resolver *resolver, const char *host,
                           uint16_t port, const gb_cancel *cancel, gb_egress_decision *decision,
                           int *socket);

#endif
