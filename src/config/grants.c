#include "config/grants.h"

#include "egress/decide.h"
#include "egress/own_server.h"
#include "egress/policy.h"

#include <string.h>

const gb_grant_class gb_grant_classes[GB_GRANT_CLASSES] = {
    {GB_GRANT_NETWORK, "network", "egress.destinations"},
    {GB_GRANT_PACKAGES, "install_packages", "egress.package_destinations"},
};

const char *const gb_grant_class_names[] = {"sandbox_network", "package_install", NULL};

gb_permission gb_permission_of(const gb_egress_config *config, size_t which)
{
    return gb_grant_classes[which].bit == GB_GRANT_NETWORK ? config->sandbox_network
                                                           : config->package_install;
}

unsigned gb_grants_asked(const json_t *object)
{
    unsigned grant = 0;
    for (size_t i = 0; i < GB_GRANT_CLASSES; i++)
        if (json_is_true(json_object_get(object, gb_grant_classes[i].argument)))
            grant |= gb_grant_classes[i].bit;
    return grant;
}

/* NULL unless a mirror answers for a listed package host. `decision` is then about that mirror. */
static const char *explain_mirror(const gb_egress_config *config, const char *host, uint16_t port,
                                  gb_egress_decision *decision)
{
    GB_AUTO_DESTINATIONS listed = gb_egress_granted(&config->policy, GB_GRANT_PACKAGES);
    gb_rule rule = {.allowed = listed};
    if (gb_rule_match(&rule, host, strlen(host), port, decision) != GB_REASON_ALLOWED)
        return NULL;
    for (size_t i = 0; i < config->mirrors.count; i++) {
        const gb_mirror *mirror = &config->mirrors.items[i];
        if (strcmp(mirror->host, decision->host) != 0)
            continue;
        GB_AUTO(gb_resolver) *resolver = gb_resolver_new();
        gb_reason reason = gb_own_server_find(resolver, mirror->server, mirror->port, NULL,
                                              decision, &(gb_route){0});
        gb_rule_conclude(&rule, reason, decision);
        if (reason == GB_REASON_PRIVATE_ADDRESS)
            return "its mirror has a loopback or link-local address";
        return decision->allowed ? "its mirror in egress.mirrors answers for it"
                                 : "the name of its mirror could not be looked up";
    }
    return NULL;
}

/* Decides, and says why. */
static const char *explain_class(const gb_egress_config *config, gb_grant bit, const char *host,
                                 uint16_t port, gb_egress_decision *decision)
{
    const char *mirrored =
        bit == GB_GRANT_PACKAGES ? explain_mirror(config, host, port, decision) : NULL;
    if (mirrored)
        return mirrored;
    *decision = gb_egress_check(&config->policy, bit, host, port);
    gb_reason reason = gb_reason_from_name(decision->reason);
    bool inert = reason == GB_REASON_NOT_ALLOWLISTED && config->policy.mode == GB_EGRESS_DENY;
    return inert ? "egress.mode is deny, so no list applies" : gb_reasons[reason].explanation;
}

json_t *gb_grants_explain(const gb_egress_config *config, const char *host, uint16_t port)
{
    json_t *classes = json_array();
    bool reachable = false;
    gb_egress_decision decision;
    for (size_t i = 0; i < GB_GRANT_CLASSES; i++) {
        const char *why = explain_class(config, gb_grant_classes[i].bit, host, port, &decision);
        gb_permission permission = gb_permission_of(config, i);
        reachable |= decision.allowed && permission != GB_PERMISSION_DENY;
        // clang-format off
        json_array_append_new(classes, json_pack("{s:s, s:s, s:s, s:s, s:s, s:s?}",
            "class", gb_grant_class_names[i],
            "policy", gb_permission_names[permission],
            "outcome", decision.allowed ? "allowed" : "refused",
            "reason", decision.reason,
            "explanation", why,
            "address", *decision.address ? decision.address : NULL));
        // clang-format on
    }
    return json_pack("{s:s, s:i, s:b, s:o}", "host", decision.host, "port", port, "reachable",
                     reachable, "classes", classes);
}
