/* A build's log. It is in the database, so that any worker can show it. A line that cannot be
 * stored is lost, and fails nothing. */
#ifndef GB_WORKER_OPERATIONS_TEMPLATES_LOG_H
#define GB_WORKER_OPERATIONS_TEMPLATES_LOG_H

#include "base/json.h"
#include "db/db.h"

#include <glovebox/execution.h>

#define GB_BUILD_OUTPUT_BYTES_MAX (1024 * 1024)

/* Start it with the first two. */
typedef struct gb_build_log {
    gb_db *db;
    const char *build_id;
    size_t lines, output_bytes;
    bool full;
    gb_buffer unfinished[2]; /* of standard output and standard error */
    gb_buffer tail;          /* the last lines of output since the last note */
} gb_build_log;

/* A line of the build's own. A long one is cut. */
void gb_build_log_note(gb_build_log *log, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* A command's output, as a sink takes it; and its end. */
bool gb_build_log_write(void *log, gb_stream stream, const void *data, size_t size);
void gb_build_log_flush(gb_build_log *log);

void gb_build_log_release(gb_build_log *log);

/* An array of up to 100 {timestamp, message}, after the first `skipped`. */
bool gb_build_log_read(gb_db *db, const char *build_id, uint64_t skipped, json_t **lines,
                       gb_error *err);

#endif
