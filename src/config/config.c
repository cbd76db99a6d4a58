#include "config/config.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "config/document.h"
#include "config/match.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Every section's keys, and the nodes that gave them their values. */
struct gb_config_lines {
    gb_key *keys;
    const gb_node **nodes;
    size_t count;
    gb_node *documents; /* the file, then each override */
    size_t document_count;
};

static const gb_section *const sections[] = {
    &gb_service_section, &gb_sandbox_section, &gb_pool_section,   &gb_worker_section,
    &gb_storage_section, &gb_uplink_section,  &gb_egress_section, &gb_cluster_section,
    &gb_ingress_section, &gb_tenants_section,
};

bool gb_config_fail(const gb_config *config, size_t line, gb_error *err, const char *format, ...)
{
    char text[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    GB_AUTO_FREE char *shown = gb_printable(text);
    if (!config->file)
        return GB_FAIL(err, GB_CONFIGURATION, "%s", shown);
    if (line == 0)
        return GB_FAIL(err, GB_CONFIGURATION, "%s: %s", config->file, shown);
    return GB_FAIL(err, GB_CONFIGURATION, "%s:%zu: %s", config->file, line, shown);
}

const gb_node *gb_config_node(const gb_config *config, const char *name)
{
    const struct gb_config_lines *lines = config->lines;
    for (size_t i = 0; i < lines->count; i++)
        if (strcmp(lines->keys[i].name, name) == 0 && lines->nodes[i] &&
            lines->nodes[i]->kind != GB_NODE_NULL)
            return lines->nodes[i];
    return NULL;
}

const gb_key *gb_config_keys(const gb_config *config, size_t *count)
{
    *count = config->lines->count;
    return config->lines->keys;
}

size_t gb_config_line(const gb_config *config, const char *name)
{
    const gb_node *node = gb_config_node(config, name);
    return node ? node->line : 0;
}

bool gb_config_is_set(const gb_config *config, const char *name)
{
    return gb_config_node(config, name) != NULL;
}

static struct gb_config_lines *new_lines(const char *const *overrides)
{
    struct gb_config_lines *lines = gb_alloc(sizeof *lines);
    for (size_t i = 0; i < GB_COUNT(sections); i++) {
        lines->keys = gb_resize(lines->keys, lines->count + sections[i]->count, sizeof(gb_key));
        memcpy(lines->keys + lines->count, sections[i]->keys, sections[i]->count * sizeof(gb_key));
        lines->count += sections[i]->count;
    }
    lines->nodes = gb_alloc(lines->count * sizeof(const gb_node *));
    lines->document_count = 1;
    while (overrides && overrides[lines->document_count - 1])
        lines->document_count++;
    lines->documents = gb_alloc(lines->document_count * sizeof(gb_node));
    return lines;
}

static bool match_file(const gb_matches *matches, gb_node *document, gb_error *err)
{
    const gb_config *config = matches->config;
    GB_AUTO_BUFFER text = {0};
    if (gb_read_file(AT_FDCWD, config->file, GB_MIB, &text))
        return gb_node_parse(config, text.data, text.length, true, document, err) &&
               gb_config_match(matches, "", document, err);
    if (errno == EFBIG)
        return gb_config_fail(config, 0, err, "a configuration file may hold at most 1 MiB");
    return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot read the configuration file %s",
                         config->file);
}

static bool match_override(const gb_matches *matches, const char *override, gb_node *document,
                           gb_error *err)
{
    const char *equals = strchr(override, '=');
    if (!equals || equals == override)
        return GB_FAIL(err, GB_CONFIGURATION, "write a setting as KEY=VALUE, not \"%.80s\"",
                       override);
    GB_AUTO_FREE char *name = gb_copy_bytes(override, (size_t)(equals - override));
    if (!gb_node_parse(matches->config, equals + 1, strlen(equals + 1), false, document, err) ||
        !gb_config_match(matches, name, document, err))
        return GB_WRAP(err, "cannot override %.80s", name);
    return true;
}

/* A default file that exists but cannot be read is an error, never a reason to use defaults. */
static const char *default_file(void)
{
    bool missing =
        faccessat(AT_FDCWD, GB_DEFAULT_CONFIG, F_OK, AT_SYMLINK_NOFOLLOW) != 0 && errno == ENOENT;
    return missing ? NULL : GB_DEFAULT_CONFIG;
}

bool gb_config_load(const char *file, const char *const *overrides, gb_config **config,
                    gb_error *err)
{
    GB_AUTO(gb_config) *loaded = gb_alloc(sizeof *loaded);
    file = file ? file : default_file();
    loaded->file = file ? gb_copy_string(file) : NULL;
    struct gb_config_lines *lines = loaded->lines = new_lines(overrides);
    gb_matches matches = {loaded, lines->keys, lines->count, lines->nodes, loaded};

    if (file && !match_file(&matches, &lines->documents[0], err))
        return false;
    for (size_t i = 0; overrides && overrides[i]; i++)
        if (!match_override(&matches, overrides[i], &lines->documents[i + 1], err))
            return false;
    if (!gb_config_read_matches(&matches, loaded, err))
        return false;
    for (size_t i = 0; i < GB_COUNT(sections); i++)
        if (sections[i]->check && !sections[i]->check(loaded, err))
            return false;
    *config = GB_TAKE(loaded);
    return true;
}

void gb_config_free(gb_config *config)
{
    if (!config)
        return;
    struct gb_config_lines *lines = config->lines;
    gb_config_release_fields(lines->keys, lines->count, config);
    for (size_t i = 0; i < lines->document_count; i++)
        gb_node_release(&lines->documents[i]);
    free(lines->documents);
    free(lines->nodes);
    free(lines->keys);
    free(lines);
    free(config->file);
    free(config);
}
