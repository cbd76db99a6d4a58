#include "worker/egress/mcp/headers.h"

#include "base/text.h"
#include "egress/head.h"

#include <string.h>

#define BASE64_OPEN "=?base64?"
#define HEADERS_MAX 64

static bool is_plain(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (text[i] < ' ' || text[i] > '~')
            return false;
    return length && text[0] != ' ' && text[length - 1] != ' ' &&
           !gb_starts_with(text, BASE64_OPEN);
}

static void add(gb_strings *headers, const char *prefix, const char *name, const json_t *value)
{
    gb_buffer line = {0};
    gb_buffer_printf(&line, "%s%s: ", prefix, name);
    if (!json_is_string(value)) {
        gb_json_append(&line, value);
    } else if (is_plain(json_string_value(value), json_string_length(value))) {
        gb_buffer_append_text(&line, json_string_value(value));
    } else {
        gb_buffer_append_text(&line, BASE64_OPEN);
        gb_append_base64(&line, json_string_value(value), json_string_length(value));
        gb_buffer_append_text(&line, "?=");
    }
    gb_strings_adopt(headers, gb_buffer_take(&line));
}

// NOLINTNEXTLINE(misc-no-recursion): the parser has bounded the depth
static void add_arguments(gb_strings *headers, const json_t *schema, const json_t *arguments)
{
    json_t *properties = json_object_get(schema, "properties");
    for (void *at = json_object_iter(properties); at && headers->count < HEADERS_MAX;
         at = json_object_iter_next(properties, at)) {
        const json_t *shape = json_object_iter_value(at);
        const json_t *value = json_object_get(arguments, json_object_iter_key(at));
        const char *name = gb_json_string(json_object_get(shape, "x-mcp-header"));
        if (json_is_object(value))
            add_arguments(headers, shape, value);
        else if (name && gb_is_http_token(name, strlen(name)) &&
                 (json_is_string(value) || json_is_number(value) || json_is_boolean(value)))
            add(headers, "Mcp-Param-", name, value);
    }
}

void gb_mcp_headers_add(gb_strings *headers, const char *method, const json_t *params,
                        const json_t *schema)
{
    gb_strings_adopt(headers, gb_format("Mcp-Method: %s", method));
    if (json_object_get(params, "name"))
        add(headers, "Mcp-", "Name", json_object_get(params, "name"));
    add_arguments(headers, schema, json_object_get(params, "arguments"));
}
