#include "config/grants.h"

#include "egress/reason.h"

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

json_t *gb_grants_explain(const gb_egress_config *config, const char *host, uint16_t port)
{
    json_t *classes = json_array();
    bool reachable = false;
    gb_egress_decision decision;
    for (size_t i = 0; i < GB_GRANT_CLASSES; i++) {
        decision = gb_egress_check(&config->policy, gb_grant_classes[i].bit, host, port);
        gb_permission permission = gb_permission_of(config, i);
        reachable |= decision.allowed && permission != GB_PERMISSION_DENY;
        gb_reason reason = gb_reason_from_name(decision.reason);
        bool inert = reason == GB_REASON_NOT_ALLOWLISTED && config->policy.mode == GB_EGRESS_DENY;
        // clang-format off
        json_array_append_new(classes, json_pack("{s:s, s:s, s:s, s:s, s:s, s:s?}",
            "class", gb_grant_class_names[i],
            "policy", gb_permission_names[permission],
            "outcome", decision.allowed ? "allowed" : "refused",
            "reason", decision.reason,
            "explanation", inert ? "egress.mode is deny, so no list applies"
                                 : gb_reasons[reason].explanation,
            "address", *decision.address ? decision.address : NULL));
        // clang-format on
    }
    return json_pack("{s:s, s:i, s:b, s:o}", "host", decision.host, "port", port, "reachable",
                     reachable, "classes", classes);
}
