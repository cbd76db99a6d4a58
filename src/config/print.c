#include "config/print.h"

#include "base/json.h"
#include "base/text.h"
#include "config/key.h"

#include <string.h>

static json_t *text_value(const char *text)
{
    if (!text)
        return json_null();
    const char *scheme_end = strstr(text, "://");
    const char *at = scheme_end ? strrchr(scheme_end, '@') : NULL;
    GB_AUTO_FREE char *shown =
        at ? gb_format("%.*s://***%s", (int)(scheme_end - text), text, at) : gb_copy_string(text);
    return gb_json_text(shown, strlen(shown));
}

/* NOLINTNEXTLINE(misc-no-recursion): the parser has bounded the depth. */
static json_t *node_value(const gb_node *node)
{
    if (!node || node->kind == GB_NODE_NULL || node->kind == GB_NODE_SCALAR)
        return text_value(node && node->kind == GB_NODE_SCALAR ? node->text : NULL);
    json_t *value = node->kind == GB_NODE_SEQUENCE ? json_array() : json_object();
    for (size_t i = 0; i < node->count; i++) {
        const gb_node *child = &node->children[i];
        if (node->kind == GB_NODE_SEQUENCE)
            json_array_append_new(value, node_value(child));
        else
            json_object_set_new(value, child->key, node_value(child));
    }
    return value;
}

static json_t *strings_value(const gb_strings *strings)
{
    json_t *value = json_array();
    for (size_t i = 0; i < strings->count; i++)
        json_array_append_new(value, text_value(strings->items[i]));
    return value;
}

static json_t *number_value(const gb_key *key, uint64_t number)
{
    if (number < key->minimum)
        return json_null(); /* unset, with no default */
    return json_integer((json_int_t)number);
}

static json_t *value_of(const gb_config *config, const gb_key *key)
{
    const void *field = (const char *)config + key->offset;
    switch (key->kind) {
    case GB_KEY_NUMBER:
    case GB_KEY_SIZE:
        return number_value(key, *(const uint64_t *)field);
    case GB_KEY_BOOL:
        return json_boolean(*(const bool *)field);
    case GB_KEY_CHOICE:
        return text_value(key->choices[*(const int *)field]);
    case GB_KEY_TEXT:
    case GB_KEY_PATH:
        return text_value(*(char *const *)field);
    case GB_KEY_STRINGS:
        return strings_value(field);
    default:
        return node_value(gb_config_node(config, key->name));
    }
}

/* JSON's values are YAML's too. */
static void print_line(const char *name, const json_t *value, gb_buffer *text)
{
    GB_AUTO_FREE char *written = json_dumps(value, JSON_ENCODE_ANY);
    gb_buffer_printf(text, "%s: %s\n", name, written);
}

void gb_config_print(const gb_config *config, gb_buffer *text)
{
    size_t count;
    const gb_key *keys = gb_config_keys(config, &count);
    for (const gb_key *key = keys; key < keys + count; key++) {
        json_auto_t *value = key->describe ? key->describe(config) : value_of(config, key);
        if (!key->describe || json_object_size(value) == 0) {
            print_line(key->name, value, text);
            continue;
        }
        for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
            GB_AUTO_FREE char *name = gb_format("%s.%s", key->name, json_object_iter_key(at));
            print_line(name, json_object_iter_value(at), text);
        }
    }
}
