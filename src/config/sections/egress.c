#include "config/key.h"

#include "base/id.h"
#include "base/text.h"
#include "egress/head.h"
#include "egress/names.h"
#include "egress/policy.h"

#include <string.h>

#define CREDENTIALS_MAX 256
#define MIRRORS_MAX 64
#define MIRROR_FORM "- {host: packages.example.org, url: https://mirror.example.com/python}"
#define PLAIN_PATH "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~/@+=,:"
#define DESTINATION_FORM "- {host: api.example.com, ports: [443]}"
#define CREDENTIAL_FORM                                                                            \
    "- {name: billing, secret_file: billing.key, header: Authorization, scheme: Bearer, "          \
    "tenants: [acme], hosts: [api.example.com]}"

const char *const gb_permission_names[] = {"deny", "ask", "allow", NULL};

static bool is_list_of_mappings(const gb_config *config, const gb_node *node, const char *form,
                                gb_error *err)
{
    const gb_node *wrong = node->kind == GB_NODE_SEQUENCE ? NULL : node;
    for (size_t i = 0; !wrong && i < node->count; i++)
        if (node->children[i].kind != GB_NODE_MAPPING)
            wrong = &node->children[i];
    return !wrong || gb_config_fail(config, wrong->line, err,
                                    "expected a list whose entries look like: %s", form);
}

/* A list, or one value in its place. */
static const gb_node *items_of(const gb_node *node, size_t *count)
{
    *count = node->kind == GB_NODE_SEQUENCE ? node->count : 1;
    return node->kind == GB_NODE_SEQUENCE ? node->children : node;
}

static bool read_host(const gb_config *config, const gb_node *node, void *field, gb_error *err)
{
    if (node->kind != GB_NODE_SCALAR)
        return gb_config_fail(
            config, node->line, err,
            "a host is one name, such as api.example.com, and no list or address");
    return gb_pattern_read(node->text, field, err) ||
           gb_config_fail(config, node->line, err, "%s", err->message);
}

static bool keep_node(const gb_config *config, const gb_node *node, void *field, gb_error *err)
{
    (void)config, (void)err;
    *(const gb_node **)field = node;
    return true;
}

static bool read_destination(const gb_config *config, const gb_node *node,
                             gb_destination_list *list, gb_error *err)
{
    struct entry {
        gb_destination destination;
        const gb_node *ports;
    } entry = {0};
    static const gb_key entry_keys[] = {
        {"host", GB_KEY_CUSTOM, offsetof(struct entry, destination.host), .parse = read_host},
        {"ports", GB_KEY_CUSTOM, offsetof(struct entry, ports), .parse = keep_node},
    };
    if (!gb_config_read_mapping(config, node, entry_keys, GB_COUNT(entry_keys), &entry, err))
        return false;
    size_t count = 0;
    const gb_node *ports = entry.ports ? items_of(entry.ports, &count) : NULL;
    if (!entry.destination.host[0] || count == 0)
        return gb_config_fail(config, node->line, err,
                              "a destination needs a host and its ports, as in: " DESTINATION_FORM);
    for (const gb_node *port = ports; port < ports + count; port++) {
        if (port->kind != GB_NODE_SCALAR ||
            !gb_port_read(port->text, strlen(port->text), &entry.destination.port))
            return gb_config_fail(config, port->line, err,
                                  "each port is a number from 1 to 65535, with no range or "
                                  "wildcard, as in: ports: [80, 443]");
        gb_destination_list_add(list, &entry.destination);
        if (list->count > GB_DESTINATIONS_MAX)
            return gb_config_fail(config, port->line, err,
                                  "a list holds at most %d pairs of a host and a port: a wildcard "
                                  "can stand for several hosts",
                                  GB_DESTINATIONS_MAX);
    }
    return true;
}

bool gb_config_read_destinations(const gb_config *config, const gb_node *node,
                                 const gb_destination_list *bound, const char *bound_key,
                                 gb_destination_list *list, gb_error *err)
{
    if (!is_list_of_mappings(config, node, DESTINATION_FORM, err))
        return false;
    for (size_t i = 0, checked = 0; i < node->count; i++) {
        if (!read_destination(config, &node->children[i], list, err))
            return false;
        for (; bound && checked < list->count; checked++) {
            const gb_destination *added = &list->items[checked];
            if (!gb_destination_list_covers(bound, added->host, added->port))
                return gb_config_fail(config, node->children[i].line, err,
                                      "%s:%u is not in %s, and a tenant's list can only narrow "
                                      "that one: list it there too",
                                      added->host, added->port, bound_key);
        }
    }
    return true;
}

static bool read_destinations(const gb_config *config, const gb_node *node, void *field,
                              gb_error *err)
{
    return gb_config_read_destinations(config, node, NULL, NULL, field, err);
}

static void release_destinations(void *field)
{
    gb_destination_list_release(field);
}

static bool read_hosts(const gb_config *config, const gb_node *node, void *field, gb_error *err)
{
    size_t count;
    const gb_node *hosts = items_of(node, &count);
    for (size_t i = 0; i < count; i++) {
        char pattern[GB_HOST_SIZE];
        if (!read_host(config, &hosts[i], pattern, err))
            return false;
        gb_strings_add(field, pattern);
    }
    return true;
}

static void release_hosts(void *field)
{
    gb_strings_release(field);
}

#define BINDING(member) .offset = offsetof(gb_credential_binding, member)

static const gb_key binding_keys[] = {
    {"name", GB_KEY_TEXT, BINDING(name)},
    {"secret_file", GB_KEY_PATH, BINDING(secret_file)},
    {"header", GB_KEY_TEXT, BINDING(header), .initial = "Authorization"},
    {"scheme", GB_KEY_TEXT, BINDING(scheme)},
    {"tenants", GB_KEY_STRINGS, BINDING(tenants)},
    {"hosts", GB_KEY_CUSTOM, BINDING(hosts), .parse = read_hosts, .release = release_hosts},
    {"sandbox", GB_KEY_BOOL, BINDING(sandbox), .initial = "false"},
    {"methods", GB_KEY_STRINGS, BINDING(methods)},
    {"paths", GB_KEY_STRINGS, BINDING(paths)},
};

static bool is_plain_path(const char *path, const char *alphabet)
{
    GB_AUTO_FREE char *closed = gb_format("%s/", path);
    return *path == '/' && !path[strspn(path, alphabet)] && !strstr(path, "//") &&
           !strstr(closed, "/./") && !strstr(closed, "/../");
}

static const char *fault_of_bounds(const gb_credential_binding *binding)
{
    for (const char *const *method = gb_strings_vector(&binding->methods); *method; method++)
        if (!**method || (*method)[strspn(*method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")])
            return "lists methods in capitals, as in: methods: [GET, POST]";
    for (const char *const *path = gb_strings_vector(&binding->paths); *path; path++)
        if (!is_plain_path(*path, PLAIN_PATH "*"))
            return "lists paths that start with / and have no query, escape or dot segment, as "
                   "in: paths: [/v1/chat, \"/repos/*/issues\"]";
    return NULL;
}

/* An empty list would read as no bound at all. */
static bool has_empty_bound(const gb_node *entry, const gb_credential_binding *binding)
{
    for (const gb_node *member = entry->children; member < entry->children + entry->count; member++)
        if ((strcmp(member->key, "methods") == 0 && !binding->methods.count) ||
            (strcmp(member->key, "paths") == 0 && !binding->paths.count))
            return true;
    return false;
}

static const char *fault_of_last(const gb_credential_bindings *bindings)
{
    const gb_credential_binding *last = &bindings->items[bindings->count - 1];
    if (!last->name || !last->secret_file || !last->tenants.count || !last->hosts.count)
        return "needs a name, a secret_file, tenants and hosts, as in: " CREDENTIAL_FORM;
    if (!gb_is_id(last->name))
        return "has a name of at most 63 letters, digits, _ and -";
    if (!gb_is_http_token(last->header, strlen(last->header)) || gb_is_transfer_field(last->header))
        return "goes in a header such as Authorization or X-Api-Key, written without a colon";
    if (last->scheme && !gb_is_http_token(last->scheme, strlen(last->scheme)))
        return "has one word as its scheme, such as Bearer";
    for (size_t i = 0; i < last->tenants.count; i++)
        if (!gb_is_tenant(last->tenants.items[i]) && strcmp(last->tenants.items[i], "*") != 0)
            return "lists tenants that match [a-z0-9][a-z0-9_-]{0,62}, or \"*\" for all";
    for (const gb_credential_binding *other = bindings->items; other < last; other++)
        if (strcmp(other->name, last->name) == 0)
            return "has the name of an earlier one: rename either";
    return fault_of_bounds(last);
}

static bool read_credentials(const gb_config *config, const gb_node *node, void *field,
                             gb_error *err)
{
    gb_credential_bindings *bindings = field;
    if (!is_list_of_mappings(config, node, CREDENTIAL_FORM, err))
        return false;
    if (node->count > CREDENTIALS_MAX)
        return gb_config_fail(config, node->line, err, "list at most %d credentials",
                              CREDENTIALS_MAX);
    bindings->items = gb_alloc(node->count * sizeof *bindings->items);
    for (const gb_node *entry = node->children; bindings->count < node->count; entry++) {
        if (!gb_config_read_mapping(config, entry, binding_keys, GB_COUNT(binding_keys),
                                    &bindings->items[bindings->count++], err))
            return false;
        const char *fault = has_empty_bound(entry, &bindings->items[bindings->count - 1])
                                ? "has empty methods or paths: leave the key out to allow all"
                                : fault_of_last(bindings);
        if (fault)
            return gb_config_fail(config, entry->line, err, "a credential %s", fault);
    }
    return true;
}

static void release_credentials(void *field)
{
    gb_credential_bindings *bindings = field;
    while (bindings->count > 0)
        gb_config_release_fields(binding_keys, GB_COUNT(binding_keys),
                                 &bindings->items[--bindings->count]);
    free(GB_TAKE(bindings->items));
}

static bool read_mirror_url(const char *text, gb_mirror *mirror)
{
    bool https = gb_starts_with(text, "https://");
    if ((!https && !gb_starts_with(text, "http://")) || !GB_SET_STRING(mirror->url, text))
        return false;
    if (gb_ends_with(mirror->url, "/"))
        mirror->url[strlen(mirror->url) - 1] = '\0';
    const char *authority = mirror->url + strlen(https ? "https:/" : "http:/");
    authority += *authority == '/';
    size_t length = strcspn(authority, "/"), host_length;
    mirror->path_at = (size_t)(authority - mirror->url) + length;
    mirror->port = https ? 443 : 80;
    if (!length || !gb_authority_split(authority, length, &host_length, &mirror->port))
        return false;
    size_t bracket = host_length > 2 && *authority == '[' && authority[host_length - 1] == ']';
    return gb_host_read(authority + bracket, host_length - 2 * bracket, mirror->server) !=
               GB_HOST_INVALID &&
           (!authority[length] ||
            (is_plain_path(authority + length, PLAIN_PATH) && !gb_ends_with(authority, "/")));
}

static bool read_mirror(const gb_config *config, const gb_node *node, gb_mirror *mirror,
                        gb_error *err)
{
    struct entry {
        char host[GB_HOST_SIZE];
        char *url, *credential;
    } entry = {0};
    static const gb_key entry_keys[] = {
        {"host", GB_KEY_CUSTOM, offsetof(struct entry, host), .parse = read_host},
        {"url", GB_KEY_TEXT, .offset = offsetof(struct entry, url)},
        {"credential", GB_KEY_TEXT, .offset = offsetof(struct entry, credential)},
    };
    bool read = gb_config_read_mapping(config, node, entry_keys, GB_COUNT(entry_keys), &entry, err);
    GB_AUTO_FREE char *url = entry.url;
    GB_AUTO_FREE char *credential = entry.credential;
    if (!read)
        return false;
    if (!*entry.host || *entry.host == '*' || !url || !read_mirror_url(url, mirror))
        return gb_config_fail(config, node->line, err,
                              "a mirror needs one host, and an http or https url with no user, "
                              "query or escape, as in: " MIRROR_FORM);
    GB_SET_STRING(mirror->host, entry.host);
    GB_SET_STRING(mirror->credential, credential ? credential : "");
    return true;
}

static bool read_mirrors(const gb_config *config, const gb_node *node, void *field, gb_error *err)
{
    gb_mirrors *mirrors = field;
    if (!is_list_of_mappings(config, node, MIRROR_FORM, err))
        return false;
    if (node->count > MIRRORS_MAX)
        return gb_config_fail(config, node->line, err, "list at most %d mirrors", MIRRORS_MAX);
    mirrors->items = gb_alloc(node->count * sizeof *mirrors->items);
    for (const gb_node *entry = node->children; mirrors->count < node->count; entry++) {
        gb_mirror *mirror = &mirrors->items[mirrors->count++];
        if (!read_mirror(config, entry, mirror, err))
            return false;
        for (const gb_mirror *other = mirrors->items; other < mirror; other++)
            if (strcmp(other->host, mirror->host) == 0)
                return gb_config_fail(config, entry->line, err, "%s has a mirror already",
                                      mirror->host);
    }
    return true;
}

static void release_mirrors(void *field)
{
    free(((gb_mirrors *)field)->items);
    *(gb_mirrors *)field = (gb_mirrors){0};
}

static bool has_credential(const gb_credential_bindings *bindings, const gb_mirror *mirror)
{
    for (size_t i = 0; i < bindings->count; i++)
        for (const char *const *host = gb_strings_vector(&bindings->items[i].hosts); *host; host++)
            if (strcmp(bindings->items[i].name, mirror->credential) == 0 &&
                gb_pattern_matches(*host, mirror->server))
                return true;
    return false;
}

static bool check_mirrors(gb_config *config, gb_error *err)
{
    for (size_t i = 0; i < config->egress.mirrors.count; i++) {
        const gb_mirror *mirror = &config->egress.mirrors.items[i];
        if (*mirror->credential && (!gb_starts_with(mirror->url, "https:") ||
                                    !has_credential(&config->egress.credentials, mirror)))
            return gb_config_fail(config, gb_config_line(config, "egress.mirrors"), err,
                                  "the mirror of %s names a credential, so its url must be https, "
                                  "and an entry of credentials must have that name and the host %s",
                                  mirror->host, mirror->server);
    }
    return true;
}

static const char *const modes[] = {"deny", "allowlist", NULL};

static const gb_key keys[] = {
    {"egress.mode", GB_KEY_CHOICE, GB_FIELD(egress.policy.mode), "deny", .choices = modes,
     .help = "With allowlist, sandboxes can be granted the listed hosts. With deny, nothing leaves "
             "a sandbox, whatever is listed."},
    {"egress.destinations", GB_KEY_CUSTOM, GB_FIELD(egress.policy.destinations),
     .parse = read_destinations, .release = release_destinations,
     .help = "What a call that asks for the network may reach, such as [{host: api.example.com, "
             "ports: [443]}]."},
    {"egress.package_destinations", GB_KEY_CUSTOM, GB_FIELD(egress.policy.package_destinations),
     .parse = read_destinations, .release = release_destinations,
     .help = "What a call that asks to install packages may reach, in the same form."},
    {"egress.mirrors", GB_KEY_CUSTOM, GB_FIELD(egress.mirrors), .parse = read_mirrors,
     .release = release_mirrors,
     .help = "Package hosts that are answered from a URL of your own, such as [{host: "
             "packages.example.org, url: https://mirror.example.com/python}]."},
    {"egress.fetch_timeout_seconds", GB_KEY_NUMBER, GB_FIELD(egress.fetch_timeout_seconds), "120",
     .minimum = 1, .maximum = 1800, .help = "How long one http.fetch may take."},
    {"egress.fetch_max_bytes", GB_KEY_SIZE, GB_FIELD(egress.fetch_max_bytes), "128MiB",
     .minimum = 1, .help = "The largest reply to an http.fetch."},
    {"policy.sandbox_network", GB_KEY_CHOICE, GB_FIELD(egress.sandbox_network), "ask",
     .choices = gb_permission_names,
     .help = "Whether a call gets egress.destinations. With ask, it needs an approval."},
    {"policy.package_install", GB_KEY_CHOICE, GB_FIELD(egress.package_install), "deny",
     .choices = gb_permission_names,
     .help = "Whether a call gets egress.package_destinations. With ask, it needs an approval."},
    {"policy.approval_seconds", GB_KEY_NUMBER, GB_FIELD(egress.approval_seconds), "3600",
     .minimum = 1, .maximum = GB_APPROVAL_SECONDS_MAX,
     .help = "How long an approval lasts, from when it was asked for."},
    {"credentials", GB_KEY_CUSTOM, GB_FIELD(egress.credentials), .parse = read_credentials,
     .release = release_credentials,
     .help = "Secrets that http.fetch may send, such as [{name: billing, secret_file: "
             "secrets/billing.key, scheme: Bearer, tenants: [acme], hosts: [api.example.com]}]. "
             "With sandbox: true, the broker may add one to a sandbox's requests."},
};

const gb_section gb_egress_section = {keys, GB_COUNT(keys), check_mirrors};
