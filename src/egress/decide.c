#include "egress/decide.h"

#include "base/clock.h"
#include "base/fd.h"
#include "egress/dial.h"
#include "egress/names.h"
#include "egress/policy.h"

#include <stdio.h>
#include <string.h>

#define HTTPS_PORT 443
#define UPSTREAM_MS 20000

gb_reason gb_rule_match(const gb_rule *rule, const char *host, size_t host_length, uint16_t port,
                        gb_egress_decision *decision)
{
    memset(decision, 0, sizeof *decision);
    decision->port = port;
    gb_host_kind kind = gb_host_read(host, host_length, decision->host);
    if (kind != GB_HOST_NAME)
        return kind == GB_HOST_ADDRESS ? GB_REASON_IP_LITERAL : GB_REASON_INVALID_HOST;
    if (rule->transport)
        return port == HTTPS_PORT && gb_host_looks_public(decision->host)
                   ? GB_REASON_ALLOWED
                   : GB_REASON_NOT_PUBLIC_HTTPS;
    if (port != 0 && gb_destination_list_covers(&rule->allowed, decision->host, port))
        return GB_REASON_ALLOWED;
    return gb_destination_list_covers(&rule->allowed, decision->host, 0)
               ? GB_REASON_PORT_NOT_ALLOWLISTED
               : GB_REASON_NOT_ALLOWLISTED;
}

void gb_rule_conclude(const gb_rule *rule, gb_reason reason, gb_egress_decision *decision)
{
    decision->allowed = reason == GB_REASON_ALLOWED;
    decision->at_ms = gb_wall_ms();
    if (rule->transport)
        snprintf(decision->reason, sizeof decision->reason, "%s_%s", rule->transport,
                 decision->allowed ? "public_https" : gb_reasons[reason].name);
    else
        GB_SET_STRING(decision->reason, gb_reasons[reason].name);
}

static gb_address address_of(const struct addrinfo *entry)
{
    gb_address address = {.v6 = {0}};
    memcpy(&address, entry->ai_addr, GB_MIN(entry->ai_addrlen, sizeof address));
    return address;
}

static const struct addrinfo *next_of_kind(const struct addrinfo *entry, int family, bool same)
{
    while (entry && (entry->ai_family == family) != same)
        entry = entry->ai_next;
    return entry;
}

/* The families take turns, so that one that is broken on this host cannot crowd the other out. */
static void plan_route(const struct addrinfo *found, gb_route *route)
{
    const struct addrinfo *next[2] = {found, next_of_kind(found, found->ai_family, false)};
    for (size_t turn = 0; (next[0] || next[1]) && route->count < GB_ROUTE_MAX; turn = !turn) {
        if (!next[turn])
            continue;
        route->addresses[route->count++] = address_of(next[turn]);
        next[turn] = next_of_kind(next[turn]->ai_next, found->ai_family, turn == 0);
    }
}

static gb_reason find_route(gb_resolver *resolver, const gb_cancel *cancel,
                            gb_egress_decision *decision, gb_route *route)
{
    struct addrinfo *found;
    gb_reason reason = gb_resolver_ask(resolver, decision->host, decision->port, cancel, &found);
    if (reason != GB_REASON_ALLOWED)
        return reason;
    gb_address shown = address_of(found);
    for (const struct addrinfo *entry = found; entry; entry = entry->ai_next) {
        gb_address address = address_of(entry);
        if (gb_address_denied(&address)) {
            shown = address;
            reason = GB_REASON_PRIVATE_ADDRESS;
        }
    }
    if (reason == GB_REASON_ALLOWED)
        plan_route(found, route);
    freeaddrinfo(found);
    gb_address_text(&shown, decision->address);
    return reason;
}

static gb_reason follow_route(const gb_route *route, const gb_cancel *cancel,
                              gb_egress_decision *decision, int *socket)
{
    size_t chosen;
    int fd = gb_dial(route, cancel, &chosen);
    if (fd < 0)
        return gb_cancel_fired(cancel) ? GB_REASON_GRANT_CLOSED : GB_REASON_CONNECT_FAILED;
    gb_address_text(&route->addresses[chosen], decision->address);
    *socket = fd;
    return GB_REASON_ALLOWED;
}

/* The proxy is the operator's own, so the denylist does not apply to it. */
static bool find_upstream(const gb_upstream *upstream, gb_resolver *resolver,
                          const gb_cancel *cancel, gb_route *route)
{
    struct addrinfo *found;
    if (gb_resolver_ask(resolver, upstream->host, upstream->port, cancel, &found) !=
        GB_REASON_ALLOWED)
        return false;
    plan_route(found, route);
    freeaddrinfo(found);
    return true;
}

/* Asks for the checked addresses in turn, each with a share of the time that is left. */
static gb_reason follow_upstream(const gb_upstream *upstream, gb_resolver *resolver,
                                 const gb_route *route, const gb_cancel *cancel,
                                 gb_egress_decision *decision, int *socket)
{
    bool by_name = upstream->send == GB_SEND_NAME;
    gb_route to_proxy = {0};
    gb_reason reason = find_upstream(upstream, resolver, cancel, &to_proxy)
                           ? GB_REASON_CONNECT_FAILED
                           : GB_REASON_UPSTREAM_FAILED;
    int64_t deadline = gb_now_ms() + UPSTREAM_MS;
    size_t count = by_name ? 1 : route->count, chosen;
    for (size_t i = 0; i < count && reason == GB_REASON_CONNECT_FAILED; i++) {
        GB_AUTO_CLOSE int fd = gb_dial(&to_proxy, cancel, &chosen);
        int64_t now = gb_now_ms();
        gb_address_text(&route->addresses[i], decision->address);
        reason = fd < 0 ? GB_REASON_UPSTREAM_FAILED
                        : gb_upstream_open_tunnel(upstream, fd,
                                                  by_name ? decision->host : decision->address,
                                                  decision->port, cancel,
                                                  now + (deadline - now) / (int64_t)(count - i));
        if (reason == GB_REASON_ALLOWED)
            *socket = gb_take_fd(&fd);
    }
    return reason != GB_REASON_ALLOWED && gb_cancel_fired(cancel) ? GB_REASON_GRANT_CLOSED : reason;
}

gb_reason gb_egress_decide(const gb_rule *rule, gb_resolver *resolver, const char *host,
                           uint16_t port, const gb_cancel *cancel, gb_egress_decision *decision,
                           int *socket)
{
    gb_route route = {0};
    gb_reason reason = gb_rule_match(rule, host, strlen(host), port, decision);
    if (reason == GB_REASON_ALLOWED)
        reason = find_route(resolver, cancel, decision, &route);
    if (reason == GB_REASON_ALLOWED && socket)
        reason = rule->upstream && rule->upstream->port
                     ? follow_upstream(rule->upstream, resolver, &route, cancel, decision, socket)
                     : follow_route(&route, cancel, decision, socket);
    gb_rule_conclude(rule, reason, decision);
    return reason;
}

gb_egress_decision gb_egress_check(const gb_egress_policy *policy, unsigned grant, const char *host,
                                   uint16_t port)
{
    GB_AUTO_DESTINATIONS granted = gb_egress_granted(policy, grant);
    GB_AUTO(gb_resolver) *resolver = gb_resolver_new();
    gb_egress_decision decision;
    gb_egress_decide(&(gb_rule){.allowed = granted}, resolver, host, port, NULL, &decision, NULL);
    return decision;
}
