#include "egress/own_server.h"

#include <string.h>

gb_reason gb_own_server_find(gb_resolver *resolver, const char *host, uint16_t port,
                             const gb_cancel *cancel, gb_egress_decision *decision, gb_route *route)
{
    struct addrinfo *found;
    gb_reason reason = gb_resolver_ask(resolver, host, port, cancel, &found);
    if (reason != GB_REASON_ALLOWED)
        return reason;
    *route = (gb_route){0};
    for (const struct addrinfo *entry = found; entry; entry = entry->ai_next) {
        gb_address address = {.v6 = {0}};
        memcpy(&address, entry->ai_addr, GB_MIN(entry->ai_addrlen, sizeof address));
        if (gb_address_is_local(&address))
            reason = GB_REASON_PRIVATE_ADDRESS;
        if (entry == found || gb_address_is_local(&address))
            gb_address_text(&address, decision->address);
        if (route->count < GB_ROUTE_MAX)
            route->addresses[route->count++] = address;
    }
    freeaddrinfo(found);
    return reason;
}
