#include "worker/fronts/e2b/parse.h"

#include "base/error.h"
#include "base/text.h"

#include <endian.h>
#include <glovebox/execution.h>
#include <microhttpd.h>
#include <string.h>

#define ENVELOPE_HEAD_SIZE 5
#define BASIC "Basic "

bool gb_e2b_take_envelope(gb_buffer *held, size_t most, gb_e2b_piece *message, gb_error *err)
{
    *message = (gb_e2b_piece){0};
    if (held->length < ENVELOPE_HEAD_SIZE)
        return true;
    uint32_t size;
    memcpy(&size, held->data + 1, sizeof size);
    size = be32toh(size);
    if (*held->data)
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "send each message as JSON in an envelope, uncompressed");
    if (size > most)
        return GB_FAIL(err, GB_BAD_REQUEST, "an envelope claims more than %zu bytes", most);
    if (held->length - ENVELOPE_HEAD_SIZE >= size) {
        *message = (gb_e2b_piece){held->data + ENVELOPE_HEAD_SIZE, size};
        gb_buffer_consume(held, ENVELOPE_HEAD_SIZE + (size_t)size);
    }
    return true;
}

static bool is_text(const char *data, size_t size)
{
    return !memchr(data, 0, size) && gb_is_utf8(data, size);
}

bool gb_e2b_parse_user(const char *authorization, char **user, gb_error *err)
{
    GB_AUTO_BUFFER decoded = {0};
    size_t skipped = strlen(BASIC);
    bool is_basic =
        strncasecmp(authorization, BASIC, skipped) == 0 &&
        gb_decode_base64(authorization + skipped, strlen(authorization) - skipped, &decoded);
    const char *colon =
        is_basic && decoded.length ? memrchr(decoded.data, ':', decoded.length) : NULL;
    size_t length = colon ? (size_t)(colon - decoded.data) : 0;
    if (!length || length > GB_USER_BYTES_MAX || !is_text(decoded.data, length))
        return GB_FAIL(err, GB_BAD_REQUEST, "Authorization must be Basic, and name a user");
    *user = gb_copy_bytes(decoded.data, length);
    return true;
}

/* Clients encode each side, and then the pair. */
static bool decode_twice(char *text)
{
    for (int i = 0; i < 2; i++)
        if (!is_text(text, MHD_http_unescape(text)))
            return false;
    return true;
}

bool gb_e2b_parse_metadata(const char *text, json_t **metadata, gb_error *err)
{
    GB_AUTO_FREE char *copy = gb_copy_string(text);
    json_auto_t *pairs = json_object();
    for (char *rest = copy, *value; (value = strsep(&rest, "&"));) {
        char *name = strsep(&value, "=");
        if (!value || !decode_twice(name) || !decode_twice(value))
            return GB_FAIL(err, GB_BAD_REQUEST,
                           "metadata must be NAME=VALUE pairs of text, with & between");
        json_object_set_new(pairs, name, json_string(value));
    }
    *metadata = GB_TAKE(pairs);
    return true;
}

char *gb_e2b_resolve_path(const char *home, const char *path)
{
    if (strcmp(path, "~") == 0 || gb_starts_with(path, "~/"))
        path += path[1] ? strspn(path + 1, "/") + 1 : 1;
    GB_AUTO_FREE char *whole = gb_format("%s/%s", *path == '/' ? "" : home, path);
    gb_buffer tidy = {0};
    for (char *rest = whole, *name; (name = strsep(&rest, "/"));)
        if (strcmp(name, "..") != 0) {
            if (*name && strcmp(name, ".") != 0)
                gb_buffer_printf(&tidy, "/%s", name);
        } else if (tidy.length) {
            gb_buffer_truncate(&tidy,
                               (size_t)((char *)memrchr(tidy.data, '/', tidy.length) - tidy.data));
        }
    if (!tidy.length)
        gb_buffer_append_text(&tidy, "/");
    return gb_buffer_take(&tidy);
}

static void add_first(json_t *object, const char *name, const char *value)
{
    if (!json_object_get(object, name))
        json_object_set_new(object, name, json_string(value));
}

void gb_e2b_parse_accounts(const char *text, size_t size, json_t *names, json_t *homes)
{
    enum {
        NAME,
        ID = 2,
        HOME = 5,
        FIELDS
    };
    GB_AUTO_FREE char *copy = gb_copy_bytes(text, size);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        const char *fields[FIELDS] = {0};
        bool usable = gb_is_utf8(line, strlen(line));
        for (size_t i = 0; i < FIELDS; i++)
            fields[i] = strsep(&line, ":");
        if (!usable || !fields[ID] || !*fields[NAME])
            continue;
        add_first(names, fields[ID], fields[NAME]);
        if (homes)
            add_first(homes, fields[NAME],
                      fields[HOME] && *fields[HOME] == '/' ? fields[HOME] : "/");
    }
}
