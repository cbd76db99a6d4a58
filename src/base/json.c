#include "base/json.h"

#include "base/error.h"
#include "base/text.h"

#include <string.h>

/* Checked before parsing, since jansson recurses 2048 levels deep before it objects. */
static bool is_shallow(const char *data, size_t size)
{
    int depth = 0;
    bool in_string = false;
    for (size_t i = 0; i < size && depth <= GB_JSON_DEPTH_MAX; i++) {
        if (data[i] == '"')
            in_string = !in_string;
        else if (in_string)
            i += data[i] == '\\';
        else if (data[i] == '{' || data[i] == '[')
            depth++;
        else if (depth > 0 && (data[i] == '}' || data[i] == ']'))
            depth--;
    }
    return depth <= GB_JSON_DEPTH_MAX;
}

bool gb_json_parse(const char *data, size_t size, json_t **object, gb_error *err)
{
    if (!is_shallow(data, size))
        return GB_FAIL(err, GB_BAD_REQUEST, "the JSON is nested more than %d levels deep",
                       GB_JSON_DEPTH_MAX);
    size_t mark = size >= 3 && memcmp(data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t problem;
    json_auto_t *value =
        json_loadb(size ? data + mark : "", size - mark,
                   JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);
    if (!value)
        return GB_FAIL(err, GB_BAD_REQUEST, "invalid JSON at line %d, column %d: %s", problem.line,
                       problem.column, problem.text);
    if (!json_is_object(value))
        return GB_FAIL(err, GB_BAD_REQUEST, "the JSON must be an object, such as {}");
    *object = GB_TAKE(value);
    return true;
}

static int append_chunk(const char *data, size_t size, void *text)
{
    gb_buffer_append(text, data, size);
    return 0;
}

void gb_json_append(gb_buffer *text, const json_t *value)
{
    json_dump_callback(value, append_chunk, text, JSON_COMPACT | JSON_ENCODE_ANY);
}

json_t *gb_json_text(const char *data, size_t size)
{
    GB_AUTO_BUFFER text = {0};
    gb_append_utf8(&text, data, size);
    return json_stringn_nocheck(text.data, text.length);
}

json_t *gb_json_name(const char *name)
{
    GB_AUTO_FREE char *escaped = gb_escape_name(name);
    return json_string_nocheck(escaped);
}

const char *gb_json_string(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}
