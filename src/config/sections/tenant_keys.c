/* The keys under `tenants`, and the checks that keep an override within the operator's bounds. */
#include "base/id.h"
#include "base/text.h"
#include "config/match.h"
#include "config/tenant.h"
#include "config/value.h"
#include "images/catalog.h"
#include "ports/values.h"

#include <inttypes.h>
#include <string.h>

#define OVERRIDES "tenants.overrides"
#define OVERRIDES_MAX 1000
#define EXAMPLE "{acme: {max_runs: 100, ceilings: {memory_bytes: 4GiB}}}"
#define COUNT_MAX 1000000000

const char *const gb_origin_policy_names[] = {"deny", "allow", NULL};

/* One list gives the keys under `tenants`, and those of the same names in an override. */
#define QUOTAS(X)                                                                                  \
    X(max_runs, GB_KEY_NUMBER, "10000", 1, COUNT_MAX, "One tenant's runs that have not ended.")    \
    X(requests_per_second, GB_KEY_NUMBER, "5000", 1, COUNT_MAX,                                    \
      "The steady rate of one tenant's requests to a worker.")                                     \
    X(request_burst, GB_KEY_NUMBER, "20000", 1, COUNT_MAX,                                         \
      "The requests that a tenant may send at once before that rate applies.")                     \
    X(runs_per_second, GB_KEY_NUMBER, "200", 1, COUNT_MAX,                                         \
      "The steady rate at which one tenant may start runs on a worker.")                           \
    X(run_burst, GB_KEY_NUMBER, "10000", 1, COUNT_MAX,                                             \
      "The runs that a tenant may start at once before that rate applies.")                        \
    X(audit_bytes, GB_KEY_SIZE, "10GiB", 64 * GB_KIB, 1024 * GB_TIB,                               \
      "All of one tenant's audit trail.")

#define SETTING(member) .offset = offsetof(gb_tenant_settings, member)
#define OVERRIDE_QUOTA(name, kind, initial, least, most, meaning)                                  \
    {#name, kind, SETTING(quotas.name), .minimum = (least), .maximum = (most)},
#define DEFAULT_QUOTA(name, kind, initial, least, most, meaning)                                   \
    {"tenants." #name,                                                                             \
     kind,                                                                                         \
     GB_FIELD(tenants.quotas.name),                                                                \
     initial,                                                                                      \
     .minimum = (least),                                                                           \
     .maximum = (most),                                                                            \
     .help = (meaning)},

static bool read_destinations(const gb_config *config, const gb_node *node, void *field,
                              gb_error *err)
{
    return gb_config_read_destinations(config, node, &config->egress.policy.destinations,
                                       "egress.destinations", field, err);
}

static bool read_package_destinations(const gb_config *config, const gb_node *node, void *field,
                                      gb_error *err)
{
    return gb_config_read_destinations(config, node, &config->egress.policy.package_destinations,
                                       "egress.package_destinations", field, err);
}

/* An override's keys, but for its limits and ceilings. */
static const gb_key override_keys[] = {
    // clang-format off
    QUOTAS(OVERRIDE_QUOTA)
    {"max_sandboxes", GB_KEY_NUMBER, SETTING(quotas.max_sandboxes), .minimum = 1, .maximum = 65536},
    // clang-format on
    {"max_calls", GB_KEY_NUMBER, SETTING(quotas.max_calls), .minimum = 1, .maximum = 16384},
    {"artifact_bytes", GB_KEY_SIZE, SETTING(quotas.artifact_bytes), .minimum = 1,
     .maximum = 1024 * GB_TIB},
    {"snapshot_bytes", GB_KEY_SIZE, SETTING(quotas.snapshot_bytes), .minimum = 1,
     .maximum = 1024 * GB_TIB},
    {"images", GB_KEY_STRINGS, SETTING(images)},
    {"policy.sandbox_network", GB_KEY_CHOICE, SETTING(egress.sandbox_network),
     .choices = gb_permission_names},
    {"policy.package_install", GB_KEY_CHOICE, SETTING(egress.package_install),
     .choices = gb_permission_names},
    {"policy.root", GB_KEY_CHOICE, SETTING(root), .choices = gb_root_policy_names},
    {"policy.knowledge_source", GB_KEY_CHOICE, SETTING(uploads.knowledge_source),
     .choices = gb_origin_policy_names},
    {"policy.trajectory_export", GB_KEY_CHOICE, SETTING(uploads.trajectory_export),
     .choices = gb_origin_policy_names},
    {"policy.approval_seconds", GB_KEY_NUMBER, SETTING(egress.approval_seconds), .minimum = 1,
     .maximum = GB_APPROVAL_SECONDS_MAX},
    {"destinations", GB_KEY_CUSTOM, SETTING(egress.policy.destinations),
     .parse = read_destinations},
    {"package_destinations", GB_KEY_CUSTOM, SETTING(egress.policy.package_destinations),
     .parse = read_package_destinations},
};

#define KEY_COUNT (GB_COUNT(override_keys) + (size_t)2 * GB_LIMIT_COUNT)

/* One tenant's keys under their full names, so that a message says whose they are. */
typedef struct key_table {
    const gb_config *config;
    const char *tenant;
    gb_strings names;
    gb_key keys[KEY_COUNT];
    const gb_node *nodes[KEY_COUNT];
} key_table;

static void release_table(key_table *table)
{
    gb_strings_release(&table->names);
}

static void add_key(key_table *table, const char *section, gb_key key)
{
    char *name = gb_format(OVERRIDES ".%s.%s%s", table->tenant, section, key.name);
    key.name = name;
    table->keys[table->names.count] = key;
    gb_strings_adopt(&table->names, name);
}

static void add_limit_keys(key_table *table, const char *section, size_t offset)
{
    for (size_t i = 0; i < GB_LIMIT_COUNT; i++) {
        const gb_limit_field *field = &gb_limit_fields[i];
        add_key(
            table, section,
            (gb_key){field->name, gb_ends_with(field->name, "_bytes") ? GB_KEY_SIZE : GB_KEY_NUMBER,
                     offset + field->offset, .minimum = field->minimum, .maximum = field->maximum});
    }
}

/* The index of the key that fills a field of gb_tenant_settings. */
static size_t index_of(const key_table *table, size_t offset)
{
    size_t index = 0;
    while (table->keys[index].offset != offset)
        index++;
    return index;
}

static const gb_node *given(const key_table *table, size_t offset)
{
    const gb_node *node = table->nodes[index_of(table, offset)];
    return node && node->kind != GB_NODE_NULL ? node : NULL;
}

#define GIVEN(table, member) given(table, offsetof(gb_tenant_settings, member))

static bool read_values(const key_table *table, gb_tenant_settings *settings, gb_error *err)
{
    for (size_t i = 0; i < KEY_COUNT; i++) {
        const gb_key *key = &table->keys[i];
        const gb_node *node = table->nodes[i];
        /* Commenting out a list's last entry must not open all that the operator has. */
        if (node && node->kind == GB_NODE_NULL &&
            (key->kind == GB_KEY_STRINGS || key->kind == GB_KEY_CUSTOM))
            return gb_config_fail(table->config, node->line, err,
                                  "%s has no value: %s, or remove the key to allow them all",
                                  key->name,
                                  key->kind == GB_KEY_CUSTOM ? "write [] for none" : "list some");
        if (!gb_config_read_value(table->config, key, node, settings, err))
            return false;
    }
    return true;
}

/* Fails if the override set the field above `most`. A value that it left out comes down to that. */
static bool keep_within(const key_table *table, gb_tenant_settings *settings, size_t offset,
                        uint64_t most, const char *bound, gb_error *err)
{
    uint64_t *value = (uint64_t *)(void *)((char *)settings + offset);
    const gb_node *node = given(table, offset);
    if (*value <= most || !node) {
        *value = GB_MIN(*value, most);
        return true;
    }
    const gb_key *key = &table->keys[index_of(table, offset)];
    GB_AUTO_FREE char *asked = gb_key_format_bound(key, *value);
    GB_AUTO_FREE char *allowed = gb_key_format_bound(key, most);
    return gb_config_fail(table->config, node->line, err,
                          "%s is %s, above the %s of %s: lower it, or raise that", key->name, asked,
                          allowed, bound);
}

static bool check_limit(const key_table *table, gb_tenant_settings *settings,
                        const gb_limit_field *field, gb_error *err)
{
    size_t limit = offsetof(gb_tenant_settings, limits) + field->offset;
    size_t ceiling = offsetof(gb_tenant_settings, ceilings) + field->offset;
    GB_AUTO_FREE char *operators = gb_format("sandbox.ceilings.%s", field->name);
    const char *own = table->keys[index_of(table, ceiling)].name;
    return keep_within(table, settings, ceiling,
                       gb_limit_get(&table->config->sandbox.ceilings, field), operators, err) &&
           keep_within(table, settings, limit, gb_limit_get(&settings->ceilings, field),
                       given(table, ceiling) ? own : operators, err);
}

/* In a cluster the cap counts across executors, whose number this file does not know. */
static bool check_sandboxes(const key_table *table, gb_tenant_settings *settings, gb_error *err)
{
    const gb_config *config = table->config;
    uint64_t most = GB_MAX(config->sandbox.max_sandboxes, config->tenants.quotas.max_sandboxes);
    return config->cluster.has_executors || config->cluster.listen ||
           keep_within(table, settings, offsetof(gb_tenant_settings, quotas.max_sandboxes), most,
                       most == config->sandbox.max_sandboxes ? "sandbox.max_sandboxes"
                                                             : "tenants.max_sandboxes",
                       err);
}

static bool check_images(const key_table *table, const gb_strings *images, gb_error *err)
{
    const gb_node *node = GIVEN(table, images);
    if (node && images->count == 0)
        return gb_config_fail(table->config, node->line, err,
                              OVERRIDES ".%s.images is empty, so no run could start: list an image",
                              table->tenant);
    for (size_t i = 0; node && i < images->count; i++)
        if (!gb_image_check_name(images->items[i], err))
            return gb_config_fail(table->config, node->count ? node->children[i].line : node->line,
                                  err, "%s", err->message);
    return true;
}

static bool read_override(const gb_config *config, gb_tenant_override *override, gb_error *err)
{
    GB_CLEANUP(release_table) key_table table = {.config = config, .tenant = override->tenant};
    for (size_t i = 0; i < GB_COUNT(override_keys); i++)
        add_key(&table, "", override_keys[i]);
    add_limit_keys(&table, "limits.", offsetof(gb_tenant_settings, limits));
    add_limit_keys(&table, "ceilings.", offsetof(gb_tenant_settings, ceilings));
    gb_matches matches = {config, table.keys, KEY_COUNT, table.nodes, NULL};
    for (size_t i = 0; i < override->part_count; i++)
        if (!gb_config_match(&matches, override->parts[i].name, override->parts[i].node, err))
            return false;

    gb_tenant_settings *settings = &override->settings;
    *settings = gb_tenant_defaults(config);
    override->own_destinations = GIVEN(&table, egress.policy.destinations);
    override->own_package_destinations = GIVEN(&table, egress.policy.package_destinations);
    if (!read_values(&table, settings, err))
        return false;
    for (size_t i = 0; i < GB_LIMIT_COUNT; i++)
        if (!check_limit(&table, settings, &gb_limit_fields[i], err))
            return false;
    return check_sandboxes(&table, settings, err) && check_images(&table, &settings->images, err);
}

/* `name` starts with a tenant's, and may go on to one of its keys. */
static bool add_part(const gb_config *config, const char *name, const gb_node *node,
                     gb_tenant_overrides *overrides, gb_error *err)
{
    GB_AUTO_FREE char *tenant = gb_copy_bytes(name, strcspn(name, "."));
    if (!gb_is_tenant(tenant))
        return gb_config_fail(
            config, node->line, err,
            "\"%.80s\" in " OVERRIDES " cannot name a tenant: use up to 63 "
            "lower-case letters, digits, _ and -, starting with a letter or digit",
            tenant);
    gb_tenant_override *override = gb_tenant_find_override(overrides, tenant);
    if (!override && overrides->count == OVERRIDES_MAX)
        return gb_config_fail(config, node->line, err, OVERRIDES " takes at most %d tenants",
                              OVERRIDES_MAX);
    if (!override) {
        overrides->items = gb_resize(overrides->items, overrides->count + 1, sizeof *override);
        override = &overrides->items[overrides->count++];
        *override = (gb_tenant_override){0};
        GB_SET_STRING(override->tenant, tenant);
    }
    override->parts = gb_resize(override->parts, override->part_count + 1, sizeof *override->parts);
    override->parts[override->part_count++] =
        (gb_override_part){gb_format(OVERRIDES ".%s", name), node};
    return true;
}

/* They are read by `check`, once the values that bound them are known. */
static bool gather_overrides(const gb_config *config, const char *name, const gb_node *node,
                             void *field, gb_error *err)
{
    if (name)
        return add_part(config, name, node, field, err);
    if (node->kind == GB_NODE_SCALAR || node->kind == GB_NODE_SEQUENCE)
        return gb_config_fail(config, node->line, err,
                              OVERRIDES " takes tenants' names with no dash in front, each with "
                                        "its settings, as in: " EXAMPLE);
    for (size_t i = 0; i < node->count; i++)
        if (!add_part(config, node->children[i].key, &node->children[i], field, err))
            return false;
    return true;
}

static void release_overrides(void *field)
{
    gb_tenant_overrides *overrides = field;
    while (overrides->count > 0) {
        gb_tenant_override *override = &overrides->items[--overrides->count];
        for (size_t i = 0; i < override->part_count; i++)
            free(override->parts[i].name);
        free(override->parts);
        gb_tenant_settings_release(&override->settings);
    }
    free(GB_TAKE(overrides->items));
}

static json_t *describe_overrides(const gb_config *config)
{
    const gb_tenant_overrides *overrides = &config->tenants.overrides;
    json_t *all = json_object();
    for (size_t i = 0; i < overrides->count; i++) {
        const char *tenant = overrides->items[i].tenant;
        GB_AUTO_TENANT_SETTINGS settings = gb_tenant_settings_of(config, tenant);
        json_object_set_new(all, tenant, gb_tenant_settings_describe(&settings));
    }
    return all;
}

static const gb_key keys[] = {
    // clang-format off
    QUOTAS(DEFAULT_QUOTA)
    {OVERRIDES, GB_KEY_CUSTOM, GB_FIELD(tenants.overrides), .gather = gather_overrides,
     .describe = describe_overrides, .release = release_overrides,
     .help = "Single tenants' own settings, such as " EXAMPLE ". Each can set the other keys under "
             "tenants, and limits, ceilings, artifact_bytes, snapshot_bytes, "
             "images, policy, destinations and "
             "package_destinations. Its ceilings and its destinations must lie within the "
             "operator's."},
    // clang-format on
    {"policy.knowledge_source", GB_KEY_CHOICE, GB_FIELD(tenants.uploads.knowledge_source), "allow",
     .choices = gb_origin_policy_names,
     .help = "Whether an upload may claim the origin KNOWLEDGE_SOURCE, which never expires."},
    {"policy.trajectory_export", GB_KEY_CHOICE, GB_FIELD(tenants.uploads.trajectory_export),
     "allow", .choices = gb_origin_policy_names,
     .help = "Whether an upload may claim the origin TRAJECTORY_EXPORT."},
};

static bool overlaps_root_ids(const gb_config *config, uint64_t first, uint64_t count)
{
    uint64_t lowest = config->sandbox.first_root_host_id;
    return first < lowest + GB_ROOT_HOST_ID_COUNT && lowest < first + count;
}

/* Only where root is allowed, so that the default cannot fail a file that never asks for it. */
static bool check_root_ids(const gb_config *config, gb_error *err)
{
    const char *other = overlaps_root_ids(config, config->sandbox.first_host_id, GB_HOST_ID_COUNT)
                            ? "those from sandbox.first_host_id on"
                        : overlaps_root_ids(config, config->service.worker_uid, 1) ||
                                overlaps_root_ids(config, config->service.worker_gid, 1)
                            ? "worker_user"
                            : NULL;
    return !other || !gb_config_allows_root(config) ||
           gb_config_fail(config, gb_config_line(config, "sandbox.first_root_host_id"), err,
                          "the %d ids from sandbox.first_root_host_id (%" PRIu64
                          ") on overlap %s: move one of them",
                          GB_ROOT_HOST_ID_COUNT, config->sandbox.first_root_host_id, other);
}

static bool check(gb_config *config, gb_error *err)
{
    gb_tenants_config *tenants = &config->tenants;
    tenants->quotas.max_sandboxes = config->worker.tenant_sandboxes;
    tenants->quotas.max_calls = config->worker.tenant_calls;
    tenants->quotas.artifact_bytes = config->storage.tenant_bytes;
    tenants->quotas.snapshot_bytes = config->storage.snapshots.max_bytes;
    for (size_t i = 0; i < tenants->overrides.count; i++)
        if (!read_override(config, &tenants->overrides.items[i], err))
            return false;
    return check_root_ids(config, err);
}

const gb_section gb_tenants_section = {keys, GB_COUNT(keys), check};
