#include "base/log.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/json.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

void gb_log(gb_log_level level, const char *event, const gb_log_field *fields, size_t count)
{
    static const char *const levels[] = {"info", "warning", "error", "alert"};
    int saved = errno;
    char now[GB_TIMESTAMP_SIZE];
    json_auto_t *record =
        json_pack("{s:s, s:s, s:s, s:s}", "time", gb_timestamp(gb_wall_ms(), now), "level",
                  levels[level], "process", program_invocation_short_name, "event", event);
    for (const gb_log_field *field = fields; field < fields + count; field++)
        if (field->name)
            json_object_set_new(record, field->name,
                                field->text ? gb_json_text(field->text, strlen(field->text))
                                            : json_integer(field->number));
    GB_AUTO_BUFFER line = {0};
    gb_json_append(&line, record);
    gb_buffer_append_text(&line, "\n");
    gb_write_all(STDERR_FILENO, line.data, line.length);
    errno = saved;
}
