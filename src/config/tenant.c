#include "config/tenant.h"

#include "egress/policy.h"
#include "ports/values.h"

#include <string.h>

gb_tenant_override *gb_tenant_find_override(const gb_tenant_overrides *overrides,
                                            const char *tenant)
{
    for (size_t i = 0; i < overrides->count; i++)
        if (strcmp(overrides->items[i].tenant, tenant) == 0)
            return &overrides->items[i];
    return NULL;
}

gb_tenant_settings gb_tenant_defaults(const gb_config *config)
{
    gb_tenant_settings settings = {.quotas = config->tenants.quotas,
                                   .limits = config->sandbox.limits,
                                   .ceilings = config->sandbox.ceilings,
                                   .root = config->sandbox.root,
                                   .uploads = config->tenants.uploads,
                                   .egress = config->egress};
    settings.egress.policy = (gb_egress_policy){.mode = config->egress.policy.mode};
    settings.egress.credentials = (gb_credential_bindings){0};
    settings.egress.mirrors = (gb_mirrors){0};
    return settings;
}

gb_tenant_settings gb_tenant_settings_of(const gb_config *config, const char *tenant)
{
    const gb_tenant_override *override =
        gb_tenant_find_override(&config->tenants.overrides, tenant);
    gb_tenant_settings borrowed = override ? override->settings : gb_tenant_defaults(config);
    if (!override || !override->own_destinations)
        borrowed.egress.policy.destinations = config->egress.policy.destinations;
    if (!override || !override->own_package_destinations)
        borrowed.egress.policy.package_destinations = config->egress.policy.package_destinations;
    borrowed.mirrors = config->egress.mirrors;
    borrowed.image = gb_tenant_may_use_image(&borrowed, config->sandbox.image)
                         ? config->sandbox.image
                         : borrowed.images.items[0];
    return gb_tenant_settings_copy(&borrowed);
}

gb_tenant_settings gb_tenant_settings_copy(const gb_tenant_settings *settings)
{
    gb_tenant_settings copy = *settings;
    copy.image = gb_copy_string(settings->image);
    copy.images = (gb_strings){0};
    for (size_t i = 0; i < settings->images.count; i++)
        gb_strings_add(&copy.images, settings->images.items[i]);
    copy.egress.policy = gb_egress_policy_copy(&settings->egress.policy);
    copy.mirrors.items = (gb_mirror *)gb_copy_bytes(settings->mirrors.items,
                                                    settings->mirrors.count * sizeof(gb_mirror));
    return copy;
}

void gb_tenant_settings_release(gb_tenant_settings *settings)
{
    free(GB_TAKE(settings->image));
    gb_strings_release(&settings->images);
    free(GB_TAKE(settings->mirrors.items));
    gb_egress_policy_release(&settings->egress.policy);
}

gb_tenant_quotas gb_tenant_quotas_of(const gb_config *config, const char *tenant)
{
    const gb_tenant_override *override =
        gb_tenant_find_override(&config->tenants.overrides, tenant);
    return override ? override->settings.quotas : config->tenants.quotas;
}

bool gb_tenant_may_use_image(const gb_tenant_settings *settings, const char *image)
{
    return settings->images.count == 0 || gb_strings_contain(&settings->images, image);
}

bool gb_config_allows_root(const gb_config *config)
{
    bool allowed = config->sandbox.root == GB_ROOT_ALLOW;
    for (size_t i = 0; i < config->tenants.overrides.count; i++)
        allowed |= config->tenants.overrides.items[i].settings.root == GB_ROOT_ALLOW;
    return allowed;
}

static void set_number(json_t *object, const char *name, uint64_t number)
{
    json_object_set_new(object, name, json_integer((json_int_t)number));
}

static json_t *describe_limits(const gb_limits *limits)
{
    json_t *object = json_object();
    for (size_t i = 0; i < GB_LIMIT_COUNT; i++)
        set_number(object, gb_limit_fields[i].name, gb_limit_get(limits, &gb_limit_fields[i]));
    return object;
}

static json_t *describe_destinations(const gb_destination_list *list)
{
    json_t *entries = json_array();
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(entries, json_pack("{s:s, s:[i]}", "host", list->items[i].host,
                                                 "ports", list->items[i].port));
    return entries;
}

json_t *gb_tenant_settings_describe(const gb_tenant_settings *settings)
{
    const gb_tenant_quotas *quotas = &settings->quotas;
    const gb_egress_config *egress = &settings->egress;
    // clang-format off
    json_t *object = json_pack("{s:o, s:o, s:{s:s, s:s, s:s, s:I}, s:o, s:o}",
        "limits", describe_limits(&settings->limits),
        "ceilings", describe_limits(&settings->ceilings),
        "policy",
            "sandbox_network", gb_permission_names[egress->sandbox_network],
            "package_install", gb_permission_names[egress->package_install],
            "root", gb_root_policy_names[settings->root],
            "approval_seconds", (json_int_t)egress->approval_seconds,
        "destinations", describe_destinations(&egress->policy.destinations),
        "package_destinations", describe_destinations(&egress->policy.package_destinations));
    // clang-format on
    json_object_update_new(json_object_get(object, "policy"),
                           json_pack("{s:s, s:s}", "knowledge_source",
                                     gb_origin_policy_names[settings->uploads.knowledge_source],
                                     "trajectory_export",
                                     gb_origin_policy_names[settings->uploads.trajectory_export]));
    if (settings->images.count)
        json_object_set_new(object, "images", json_array());
    for (size_t i = 0; i < settings->images.count; i++)
        json_array_append_new(json_object_get(object, "images"),
                              json_string(settings->images.items[i]));
    if (quotas->max_sandboxes)
        set_number(object, "max_sandboxes", quotas->max_sandboxes);
    set_number(object, "max_calls", quotas->max_calls);
    set_number(object, "max_runs", quotas->max_runs);
    set_number(object, "requests_per_second", quotas->requests_per_second);
    set_number(object, "request_burst", quotas->request_burst);
    set_number(object, "runs_per_second", quotas->runs_per_second);
    set_number(object, "run_burst", quotas->run_burst);
    set_number(object, "artifact_bytes", quotas->artifact_bytes);
    set_number(object, "snapshot_bytes", quotas->snapshot_bytes);
    set_number(object, "audit_bytes", quotas->audit_bytes);
    return object;
}
