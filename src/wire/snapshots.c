#include "wire/snapshots.h"

#include "base/error.h"
#include "base/json.h"
#include "base/memory.h"

static bool refuse(gb_error *err)
{
    return GB_FAIL(err, GB_EXECUTION_REJECTED, "a message about a snapshot is malformed");
}

/* Printable ASCII, since it goes into logs and onto terminals. */
static bool read_text(json_t *message, const char *key, char *field, size_t capacity)
{
    const char *text = gb_json_string(json_object_get(message, key));
    for (const char *at = text; at && *at; at++)
        if (*at < ' ' || *at > '~')
            return false;
    return text && gb_set_string(field, capacity, text);
}

static bool read_number(json_t *value, uint64_t maximum, uint64_t *number)
{
    *number = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && *number <= maximum;
}

bool gb_memory_wish_decode(json_t *message, gb_memory_wish *wish, gb_error *err)
{
    uint64_t number;
    if (!read_number(json_object_get(message, "memory"), GB_MEMORY_REQUIRED, &number))
        return refuse(err);
    *wish = (gb_memory_wish)number;
    return true;
}

json_t *gb_capture_options_encode(const gb_capture_options *options)
{
    return json_pack("{s:i, s:I, s:b, s:s}", "memory", options->memory, "max_bytes",
                     (json_int_t)GB_MIN(options->max_bytes, (uint64_t)INT64_MAX), "for_copies",
                     options->for_copies, "unchanged_since", options->unchanged_since);
}

bool gb_capture_options_decode(json_t *message, gb_capture_options *options, gb_error *err)
{
    options->for_copies = json_is_true(json_object_get(message, "for_copies"));
    return (gb_memory_wish_decode(message, &options->memory, err) &&
            read_number(json_object_get(message, "max_bytes"), INT64_MAX, &options->max_bytes) &&
            read_text(message, "unchanged_since", options->unchanged_since, GB_MARK_SIZE)) ||
           refuse(err);
}

json_t *gb_capture_info_encode(const gb_capture_info *info)
{
    return json_pack("{s:b, s:I, s:b, s:s, s:s}", "unchanged", info->unchanged, "byte_count",
                     (json_int_t)info->byte_count, "memory", info->memory, "why_no_memory",
                     info->why_no_memory, "mark", info->mark);
}

bool gb_capture_info_decode(json_t *message, gb_capture_info *info, gb_error *err)
{
    info->unchanged = json_is_true(json_object_get(message, "unchanged"));
    info->memory = json_is_true(json_object_get(message, "memory"));
    return (read_number(json_object_get(message, "byte_count"), INT64_MAX, &info->byte_count) &&
            read_text(message, "why_no_memory", info->why_no_memory, GB_REASON_SIZE) &&
            read_text(message, "mark", info->mark, GB_MARK_SIZE)) ||
           refuse(err);
}

json_t *gb_restore_info_encode(const gb_restore_info *info)
{
    return json_pack("{s:b, s:s, s:s}", "memory", info->memory, "why_no_memory",
                     info->why_no_memory, "mark", info->mark);
}

bool gb_restore_info_decode(json_t *message, gb_restore_info *info, gb_error *err)
{
    info->memory = json_is_true(json_object_get(message, "memory"));
    return (read_text(message, "why_no_memory", info->why_no_memory, GB_REASON_SIZE) &&
            read_text(message, "mark", info->mark, GB_MARK_SIZE)) ||
           refuse(err);
}
