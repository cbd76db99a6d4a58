#include "cli/events.h"

#include "base/error.h"
#include "base/text.h"

#include <string.h>

/* The value of `field` if the line sets it, or NULL. */
static const char *value_of(const char *line, const char *field)
{
    if (!gb_starts_with(line, field))
        return NULL;
    line += strlen(field);
    return *line == ' ' ? line + 1 : line;
}

static bool read_line(gb_events *events, gb_error *err)
{
    gb_buffer *line = &events->line;
    if (line->length > 0 && line->data[line->length - 1] == '\r')
        gb_buffer_truncate(line, line->length - 1);
    const char *name = line->length > 0 ? value_of(line->data, "event:") : "";
    if (name) {
        GB_SET_STRING(events->name, name);
        return true;
    }
    const char *data = value_of(line->data, "data:");
    return !data || events->on_event(events->context, events->name, data,
                                     line->length - (size_t)(data - line->data), err);
}

bool gb_events_feed(gb_events *events, const char *data, size_t size, gb_error *err)
{
    for (const char *end = data + size; data < end;) {
        const char *newline = memchr(data, '\n', (size_t)(end - data));
        size_t length = (size_t)((newline ? newline : end) - data);
        if (events->line.length + length > GB_EVENT_BYTES_MAX)
            return GB_FAIL(err, GB_TOO_LARGE, "the server sent an event longer than %d MiB",
                           GB_EVENT_BYTES_MAX >> 20);
        gb_buffer_append(&events->line, data, length);
        if (!newline)
            break;
        if (!read_line(events, err))
            return false;
        gb_buffer_truncate(&events->line, 0);
        data = newline + 1;
    }
    return true;
}

void gb_events_release(gb_events *events)
{
    gb_buffer_release(&events->line);
}
