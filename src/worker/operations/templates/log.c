#include "worker/operations/templates/log.h"

#include "base/clock.h"
#include "base/text.h"
#include "worker/common/schema.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define LINE_BYTES_MAX 2000
#define LINES_MAX 10000
#define TAIL_BYTES_MAX 500

/* It checks for the build, so that one that was deleted leaves no lines behind. */
static void store(gb_build_log *log, const char *data, size_t size)
{
    GB_AUTO_BUFFER line = {0};
    gb_error lost;
    gb_append_utf8(&line, data, size);
    log->lines += gb_db_run(log->db,
                            "INSERT INTO template_log (build_id, line, written_at, message) SELECT "
                            "build_id, $2, $3, $4 FROM template_builds WHERE build_id = $1",
                            GB_VALUES(GB_SQL_TEXT(log->build_id), GB_SQL_NUMBER(log->lines),
                                      GB_SQL_NUMBER(gb_wall_ms()), GB_SQL_TEXT(line.data)),
                            NULL, &lost);
}

void gb_build_log_note(gb_build_log *log, const char *format, ...)
{
    char line[LINE_BYTES_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    store(log, line, strlen(line));
    gb_buffer_release(&log->tail);
}

static void end_line(gb_build_log *log, gb_buffer *line)
{
    static const char rest[] = "The log is full, so the rest of the output is left out.";
    if (!line->length)
        return;
    log->output_bytes += line->length;
    if (log->lines < LINES_MAX && log->output_bytes <= GB_BUILD_OUTPUT_BYTES_MAX) {
        store(log, line->data, line->length);
    } else if (!log->full) {
        log->full = true;
        store(log, rest, strlen(rest));
    }
    gb_buffer_printf(&log->tail, "\n%s", line->data);
    gb_buffer_consume(&log->tail, log->tail.length - GB_MIN(log->tail.length, TAIL_BYTES_MAX));
    gb_buffer_truncate(line, 0);
}

bool gb_build_log_write(void *log, gb_stream stream, const void *data, size_t size)
{
    gb_buffer *line = &((gb_build_log *)log)->unfinished[stream == GB_STDERR];
    for (const char *at = data; size--; at++) {
        bool ends = *at == '\n' || *at == '\r' || !*at;
        if (ends || line->length == LINE_BYTES_MAX)
            end_line(log, line);
        if (!ends)
            gb_buffer_append(line, at, 1);
    }
    return true;
}

void gb_build_log_flush(gb_build_log *log)
{
    for (size_t i = 0; i < GB_COUNT(log->unfinished); i++)
        end_line(log, &log->unfinished[i]);
}

void gb_build_log_release(gb_build_log *log)
{
    for (size_t i = 0; i < GB_COUNT(log->unfinished); i++)
        gb_buffer_release(&log->unfinished[i]);
    gb_buffer_release(&log->tail);
}

bool gb_build_log_read(gb_db *db, const char *build_id, uint64_t skipped, json_t **lines,
                       gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "SELECT written_at, message FROM template_log WHERE build_id = $1 AND "
                   "line >= $2 ORDER BY line LIMIT 100",
                   GB_VALUES(GB_SQL_TEXT(build_id), GB_SQL_NUMBER(skipped)), &rows, err))
        return false;
    *lines = json_array();
    for (size_t i = 0; i < gb_rows_count(rows); i++)
        json_array_append_new(*lines, json_pack("{s:o, s:s}", "timestamp",
                                                gb_json_time(gb_rows_number(rows, i, 0)), "message",
                                                gb_rows_text(rows, i, 1)));
    return true;
}
