/* What applies to one tenant: its entry in tenants.overrides, over the operator's settings. The
 * values own all that they hold, so they outlive a configuration that a reload replaces. */
#ifndef GB_CONFIG_TENANT_H
#define GB_CONFIG_TENANT_H

#include "config/config.h"
#include "config/node.h"

#include <jansson.h>

typedef struct gb_tenant_settings {
    gb_tenant_quotas quotas;
    gb_limits limits, ceilings;
    gb_root_policy root;
    gb_upload_policy uploads;
    char *image;             /* of a run that names none */
    gb_strings images;       /* empty allows every installed image */
    gb_egress_config egress; /* without the credentials and the mirrors */
    gb_mirrors mirrors;
} gb_tenant_settings;

#define GB_AUTO_TENANT_SETTINGS GB_CLEANUP(gb_tenant_settings_release) gb_tenant_settings

/* For any tenant, with or without an override. */
gb_tenant_settings gb_tenant_settings_of(const gb_config *config, const char *tenant);
gb_tenant_settings gb_tenant_settings_copy(const gb_tenant_settings *settings);
void gb_tenant_settings_release(gb_tenant_settings *settings);

/* The same quotas without an allocation, for a check on every request. */
gb_tenant_quotas gb_tenant_quotas_of(const gb_config *config, const char *tenant);

bool gb_tenant_may_use_image(const gb_tenant_settings *settings, const char *image);

/* Whether any tenant may have root. */
bool gb_config_allows_root(const gb_config *config);

/* Written as an override is, with sizes in bytes. `max_sandboxes` and `images` are left out where
 * nothing restricts them. */
json_t *gb_tenant_settings_describe(const gb_tenant_settings *settings);

/* The rest is for the config module. */

/* A piece of an override as it was written: a key or a section, by its full dotted name. */
typedef struct gb_override_part {
    char *name;
    const gb_node *node;
} gb_override_part;

typedef struct gb_tenant_override {
    char tenant[GB_ID_SIZE];
    gb_override_part *parts;
    size_t part_count;
    gb_tenant_settings settings; /* complete, but for `image` and a list that is the operator's */
    bool own_destinations, own_package_destinations;
} gb_tenant_override;

/* The defaults hold no image and no list, so they own nothing. */
gb_tenant_settings gb_tenant_defaults(const gb_config *config);
gb_tenant_override *gb_tenant_find_override(const gb_tenant_overrides *overrides,
                                            const char *tenant);

#endif
