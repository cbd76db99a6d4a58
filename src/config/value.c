#include "config/value.h"

#include "base/text.h"
#include "config/document.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

typedef struct setting {
    const gb_config *config;
    const gb_key *key;
    const gb_node *node;
} setting;

static bool refuse(const setting *in, const char *expected, gb_error *err)
{
    return gb_config_fail(in->config, in->node->line, err, "%s is \"%.80s\", and must be %s",
                          in->key->name, in->node->text, expected);
}

char *gb_key_format_bound(const gb_key *key, uint64_t bound)
{
    return key->kind == GB_KEY_SIZE ? gb_format_size(bound) : gb_format("%" PRIu64, bound);
}

static bool store_bounded(const setting *in, uint64_t value, uint64_t *field, gb_error *err)
{
    uint64_t maximum = in->key->maximum ? in->key->maximum : INT64_MAX;
    if (value >= in->key->minimum && value <= maximum) {
        *field = value;
        return true;
    }
    bool low = value < in->key->minimum;
    GB_AUTO_FREE char *bound = gb_key_format_bound(in->key, low ? in->key->minimum : maximum);
    GB_AUTO_FREE char *expected = gb_format("at %s %s", low ? "least" : "most", bound);
    return refuse(in, expected, err);
}

static bool read_number(const setting *in, void *field, gb_error *err)
{
    uint64_t value = 0;
    for (const char *at = in->node->text; *at; at++) {
        if (*at == '_' && at > in->node->text)
            continue;
        if (!isdigit((unsigned char)*at))
            return refuse(in, "a whole number, with no sign, unit or comma", err);
        value = value > INT64_MAX / 10 ? UINT64_MAX : value * 10 + (uint64_t)(*at - '0');
    }
    return store_bounded(in, value, field, err);
}

static bool read_size(const setting *in, void *field, gb_error *err)
{
    uint64_t bytes;
    if (!gb_parse_size(in->node->text, &bytes, err))
        return gb_config_fail(in->config, in->node->line, err, "%s: %s", in->key->name,
                              err->message);
    return store_bounded(in, bytes, field, err);
}

static int find_word(const char *const *words, const char *text)
{
    for (int i = 0; words[i]; i++)
        if (strcasecmp(words[i], text) == 0)
            return i;
    return -1;
}

static bool read_bool(const setting *in, void *field, gb_error *err)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", NULL};
    int index = find_word(words, in->node->text);
    if (index < 0)
        return refuse(in, "true or false", err);
    *(bool *)field = index % 2 == 1;
    return true;
}

static bool read_choice(const setting *in, void *field, gb_error *err)
{
    int index = find_word(in->key->choices, in->node->text);
    if (index >= 0) {
        *(int *)field = index;
        return true;
    }
    GB_AUTO_BUFFER expected = {0};
    for (const char *const *choice = in->key->choices; *choice; choice++)
        gb_buffer_printf(&expected, "%s%s", expected.length ? ", " : "one of: ", *choice);
    return refuse(in, expected.data, err);
}

static bool read_text(const setting *in, void *field, gb_error *err)
{
    (void)err;
    *(char **)field = gb_copy_string(in->node->text);
    return true;
}

/* A path in an override is relative to the working directory, like any other argument. */
static bool read_path(const setting *in, void *field, gb_error *err)
{
    const char *text = in->node->text;
    if (text[0] == '~' || text[0] == '$')
        return refuse(in, "written out in full: ~ and variables are not expanded", err);
    const char *file = in->node->line && text[0] != '/' ? in->config->file : "";
    const char *slash = strrchr(file, '/');
    GB_AUTO_FREE char *path = gb_format("%.*s%s", slash ? (int)(slash - file) + 1 : 0, file, text);
    GB_AUTO_FREE char *here = path[0] == '/' ? NULL : getcwd(NULL, 0);
    if (path[0] != '/' && !here)
        return refuse(in, "absolute, since the working directory is gone", err);
    *(char **)field = here ? gb_format("%s/%s", here, path) : GB_TAKE(path);
    return true;
}

static bool read_strings(const setting *in, gb_strings *list, gb_error *err)
{
    bool is_list = in->node->kind == GB_NODE_SEQUENCE;
    const gb_node *items = is_list ? in->node->children : in->node;
    for (size_t i = 0; i < (is_list ? in->node->count : 1); i++) {
        if (items[i].kind != GB_NODE_SCALAR || !*items[i].text)
            return gb_config_fail(in->config, items[i].line, err,
                                  "%s takes a list of texts, none of them empty; put quotes "
                                  "around one that has a colon or brackets",
                                  in->key->name);
        gb_strings_add(list, items[i].text);
    }
    return true;
}

static bool read_setting(const setting *in, void *field, gb_error *err)
{
    static bool (*const scalars[])(const setting *, void *, gb_error *) = {
        [GB_KEY_NUMBER] = read_number, [GB_KEY_SIZE] = read_size, [GB_KEY_BOOL] = read_bool,
        [GB_KEY_CHOICE] = read_choice, [GB_KEY_TEXT] = read_text, [GB_KEY_PATH] = read_path,
    };
    if (in->key->kind == GB_KEY_CUSTOM)
        return in->key->parse(in->config, in->node, field, err);
    if (in->key->kind == GB_KEY_STRINGS)
        return read_strings(in, field, err);
    if (in->node->kind != GB_NODE_SCALAR)
        return gb_config_fail(in->config, in->node->line, err, "%s takes one value, not %s",
                              in->key->name,
                              in->node->kind == GB_NODE_MAPPING ? "keys of its own" : "a list");
    if (!*in->node->text)
        return gb_config_fail(in->config, in->node->line, err,
                              "%s is empty: give it a value, or remove it", in->key->name);
    return scalars[in->key->kind](in, field, err);
}

bool gb_config_read_value(const gb_config *config, const gb_key *key, const gb_node *node,
                          void *object, gb_error *err)
{
    GB_AUTO_NODE initial = {0};
    if (!node || node->kind == GB_NODE_NULL) {
        if (!key->initial)
            return true;
        if (!gb_node_parse(config, key->initial, strlen(key->initial), false, &initial, err))
            return false;
        node = &initial;
    }
    return read_setting(&(setting){config, key, node}, (char *)object + key->offset, err);
}

void gb_config_release_fields(const gb_key *keys, size_t count, void *object)
{
    for (const gb_key *key = keys; key < keys + count; key++) {
        void *field = (char *)object + key->offset;
        if (key->kind == GB_KEY_TEXT || key->kind == GB_KEY_PATH)
            free(GB_TAKE(*(char **)field));
        else if (key->kind == GB_KEY_STRINGS)
            gb_strings_release(field);
        else if (key->kind == GB_KEY_CUSTOM && key->release)
            key->release(field);
    }
}
