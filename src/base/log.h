/* The daemons' log: one JSON object a line on stderr.
 *
 *   GB_LOG(GB_INFO, "sandbox.destroyed", GB_TEXT("run", run_id), GB_NUMBER("age_ms", age)); */
#ifndef GB_BASE_LOG_H
#define GB_BASE_LOG_H

#include <stddef.h>
#include <stdint.h>

typedef enum gb_log_level {
    GB_INFO,
    GB_WARNING,
    GB_ERROR,
    GB_ALERT, /* somebody should be paged */
} gb_log_level;

typedef struct gb_log_field {
    const char *name; /* NULL leaves the field out */
    const char *text; /* any bytes; NULL for a number */
    int64_t number;
} gb_log_field;

/* A NULL or empty text is left out. */
#define GB_TEXT(name, value) gb_log_text(name, value)
#define GB_NUMBER(name, value) ((gb_log_field){name, NULL, (int64_t)(value)})
#define GB_LOG(level, event, ...)                                                                  \
    gb_log(level, event, (const gb_log_field[]){{0}, __VA_ARGS__},                                 \
           sizeof((const gb_log_field[]){{0}, __VA_ARGS__}) / sizeof(gb_log_field))

static inline gb_log_field gb_log_text(const char *name, const char *value)
{
    return (gb_log_field){value && *value ? name : NULL, value, 0};
}

void gb_log(gb_log_level level, const char *event, const gb_log_field *fields, size_t count);

/* From now on gb_log never waits for the reader of a pipe, a socket or a terminal. A thread writes
 * the records, so call this only once the process is confined. Up to 4 MiB of them wait, and
 * `log.dropped` counts the rest. A regular file has no reader, and is still written directly. */
void gb_log_detach(void);

/* Gives the waiting records two seconds to be written. exit() does so too. */
void gb_log_flush(void);

#endif
