#include "config/match.h"

#include "base/text.h"
#include "config/suggest.h"
#include "config/value.h"

#include <string.h>

/* The rest of a dotted name within a section, or NULL if it lies outside. */
static const char *within(const char *section, const char *name)
{
    size_t length = strlen(section);
    if (length == 0)
        return name;
    return gb_starts_with(name, section) && name[length] == '.' ? name + length + 1 : NULL;
}

static bool refuse_unknown(const gb_matches *matches, const char *name, size_t line, gb_error *err)
{
    if (strpbrk(name, ":="))
        return gb_config_fail(matches->config, line, err,
                              "unknown key %.120s: write \"key: value\", with a space after the "
                              "colon",
                              name);
    GB_AUTO_FREE char *meant = gb_suggest_key(matches->keys, matches->count, name);
    if (meant)
        return gb_config_fail(matches->config, line, err, "unknown key %.120s: did you mean %s?",
                              name, meant);
    return gb_config_fail(matches->config, line, err,
                          "unknown key %.120s: remove it, or see docs/configuration.md", name);
}

static bool record(const gb_matches *matches, size_t index, const gb_node *node, gb_error *err)
{
    const gb_node *earlier = matches->nodes[index];
    if (earlier && node->line)
        return gb_config_fail(matches->config, node->line, err,
                              "%s appears twice, first on line %zu: keep one",
                              matches->keys[index].name, earlier->line);
    matches->nodes[index] = node;
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the document, which is bounded */
bool gb_config_match(const gb_matches *matches, const char *name, const gb_node *node,
                     gb_error *err)
{
    const char *example = NULL;
    for (size_t i = 0; i < matches->count; i++) {
        const gb_key *key = &matches->keys[i];
        bool exact = strcmp(key->name, name) == 0;
        if (key->gather && (exact || within(key->name, name)))
            return key->gather(matches->config, within(key->name, name), node,
                               (char *)matches->object + key->offset, err);
        if (exact)
            return record(matches, i, node, err);
        example = example ? example : within(name, key->name);
    }
    if (!example)
        return refuse_unknown(matches, name, node->line, err);
    if (node->kind == GB_NODE_SCALAR || node->kind == GB_NODE_SEQUENCE)
        return gb_config_fail(matches->config, node->line, err,
                              "%s%sexpected lines like \"%s: VALUE\", with a space after the colon "
                              "and no dash in front",
                              name, *name ? " is a section: " : "", example);
    for (size_t i = 0; i < node->count; i++) {
        const gb_node *child = &node->children[i];
        GB_AUTO_FREE char *path = gb_format("%s%s%s", name, *name ? "." : "", child->key);
        if (!gb_config_match(matches, *path ? path : "\"\"", child, err))
            return false;
    }
    return true;
}

bool gb_config_read_matches(const gb_matches *matches, void *object, gb_error *err)
{
    for (size_t i = 0; i < matches->count; i++)
        if (!gb_config_read_value(matches->config, &matches->keys[i], matches->nodes[i], object,
                                  err))
            return false;
    return true;
}

bool gb_config_read_mapping(const gb_config *config, const gb_node *node, const gb_key *keys,
                            size_t count, void *object, gb_error *err)
{
    GB_AUTO_FREE const gb_node **nodes = gb_alloc(count * sizeof(const gb_node *));
    gb_matches matches = {config, keys, count, nodes, object};
    return gb_config_match(&matches, "", node, err) &&
           gb_config_read_matches(&matches, object, err);
}
