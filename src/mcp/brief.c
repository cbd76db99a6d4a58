#include "mcp/brief.h"

#include "base/clock.h"

#include <string.h>

#define NOTABLE_DURATION_MS 2000
#define NOTABLE_EXPIRY_MS (10 * 60 * 1000)

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names;
}

static bool is_empty(const json_t *value)
{
    return !json_is_true(value) && !json_is_number(value) &&
           json_string_length(value) + json_array_size(value) + json_object_size(value) == 0;
}

/* Times in RFC 3339 and UTC sort as text. */
static bool is_far_off(const char *time)
{
    char soon[GB_TIMESTAMP_SIZE];
    return !time || strcmp(time, gb_timestamp(gb_wall_ms() + NOTABLE_EXPIRY_MS, soon)) > 0;
}

static bool says_nothing(const char *name, const json_t *value)
{
    static const char *const bookkeeping[] = {"sha256", "checksum", "usage",    "provenance",
                                              "cursor", "is_main",  "ended_at", NULL};
    static const char *const answers[] = {"entries", "processes", "content", "json", NULL};
    if (strcmp(name, "duration_ms") == 0)
        return json_integer_value(value) < NOTABLE_DURATION_MS;
    if (strcmp(name, "dropped_bytes") == 0 || strcmp(name, "skipped_count") == 0)
        return json_integer_value(value) == 0;
    if (strcmp(name, "expires_at") == 0)
        return is_far_off(json_string_value(value));
    return is_among(name, bookkeeping) || (is_empty(value) && !is_among(name, answers));
}

// NOLINTBEGIN(misc-no-recursion): the depth is that of the tools' result tables
static void prune(json_t *value)
{
    /* What a program or a web server chose is shown as it is. */
    static const char *const foreign[] = {"json", "headers", NULL};
    for (size_t i = 0; i < json_array_size(value); i++)
        prune(json_array_get(value, i));
    const char *name;
    json_t *member;
    void *next;
    json_object_foreach_safe(value, next, name, member)
    {
        if (!is_among(name, foreign))
            prune(member);
        if (says_nothing(name, member))
            json_object_del(value, name);
    }
}
// NOLINTEND(misc-no-recursion)

/* The label of trust is about text, so a result of numbers and flags needs none. */
static bool has_text(json_t *value)
{
    const char *name;
    json_t *member;
    json_object_foreach(value, name, member)
    {
        if (!json_is_number(member) && !json_is_boolean(member) &&
            !is_among(name, (const char *const[]){"trust", "run_id", NULL}))
            return true;
    }
    return false;
}

void gb_mcp_make_brief(json_t *result, const char *own_run)
{
    json_auto_t *value = json_deep_copy(json_object_get(result, "structuredContent"));
    const char *run_id = gb_json_string(json_object_get(value, "run_id"));
    if (!value)
        return;
    if (own_run && run_id && strcmp(own_run, run_id) == 0)
        json_object_del(value, "run_id");
    prune(value);
    if (!has_text(value))
        json_object_del(value, "trust");
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, value);
    json_object_set_new(json_array_get(json_object_get(result, "content"), 0), "text",
                        json_stringn(text.data, text.length));
}
