#include "base/log.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/lock.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BACKLOG_MAX (4 * 1024 * 1024)
#define FLUSH_TIMEOUT_MS 2000

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool detached, writing;
    gb_buffer lines;
    uint64_t dropped;
} backlog = {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void format(gb_log_level level, const char *event, const gb_log_field *fields, size_t count,
                   gb_buffer *line)
{
    static const char *const levels[] = {"info", "warning", "error", "alert"};
    char now[GB_TIMESTAMP_SIZE];
    json_auto_t *record =
        json_pack("{s:s, s:s, s:s, s:s}", "time", gb_timestamp(gb_wall_ms(), now), "level",
                  levels[level], "process", program_invocation_short_name, "event", event);
    for (const gb_log_field *field = fields; field < fields + count; field++)
        if (field->name)
            json_object_set_new(record, field->name,
                                field->text ? gb_json_text(field->text, strlen(field->text))
                                            : json_integer(field->number));
    gb_json_append(line, record);
    gb_buffer_append_text(line, "\n");
}

/* False if there is no thread to write it. */
static bool enqueue(const gb_buffer *line)
{
    GB_LOCKED(&backlog.mutex);
    if (!backlog.detached)
        return false;
    if (backlog.lines.length + line->length > BACKLOG_MAX)
        backlog.dropped++;
    else
        gb_buffer_append(&backlog.lines, line->data, line->length);
    pthread_cond_broadcast(&backlog.changed);
    return true;
}

void gb_log(gb_log_level level, const char *event, const gb_log_field *fields, size_t count)
{
    int saved = errno;
    GB_AUTO_BUFFER line = {0};
    format(level, event, fields, count, &line);
    if (!enqueue(&line))
        gb_write_all(STDERR_FILENO, line.data, line.length);
    errno = saved;
}

static gb_buffer await_lines(void)
{
    GB_LOCKED(&backlog.mutex);
    backlog.writing = false;
    pthread_cond_broadcast(&backlog.changed);
    while (!backlog.lines.length && !backlog.dropped)
        pthread_cond_wait(&backlog.changed, &backlog.mutex);
    gb_buffer lines = backlog.lines;
    if (backlog.dropped)
        format(GB_ERROR, "log.dropped", &GB_NUMBER("records", backlog.dropped), 1, &lines);
    backlog.lines = (gb_buffer){0};
    backlog.dropped = 0;
    backlog.writing = true;
    return lines;
}

/* A line at a time, so that the records of daemons that share a pipe do not mix. */
static void *write_lines(void *unused)
{
    for (;;) {
        GB_AUTO_BUFFER lines = await_lines();
        for (const char *line = lines.data, *end; (end = strchr(line, '\n')); line = end + 1)
            gb_write_all(STDERR_FILENO, line, (size_t)(end + 1 - line));
    }
    return unused;
}

void gb_log_detach(void)
{
    struct stat log;
    pthread_t writer;
    GB_LOCKED(&backlog.mutex);
    if (backlog.detached || (fstat(STDERR_FILENO, &log) == 0 && S_ISREG(log.st_mode)))
        return;
    if (pthread_create(&writer, NULL, write_lines, NULL) != 0)
        abort(); /* as for any allocation that fails */
    pthread_detach(writer);
    backlog.detached = true;
    atexit(gb_log_flush);
}

void gb_log_flush(void)
{
    int64_t deadline = gb_now_ms() + FLUSH_TIMEOUT_MS;
    GB_LOCKED(&backlog.mutex);
    while ((backlog.lines.length || backlog.writing) &&
           gb_wait_until(&backlog.changed, &backlog.mutex, deadline))
        continue;
}
