/* The body of an upload, as it comes: one file's bytes, or multipart/form-data, either of them with
 * or without gzip. It is not trusted, and little of it is ever held. */
#ifndef GB_WORKER_FRONTS_E2B_UPLOAD_H
#define GB_WORKER_FRONTS_E2B_UPLOAD_H

#include "base/memory.h"

#include <glovebox/error.h>

/* Each file is begun, written any number of times, and ended. */
typedef struct gb_upload_sink {
    void *context;
    bool (*begin)(void *context, const char *filename, gb_error *err); /* UTF-8, or NULL */
    bool (*write)(void *context, const char *data, size_t size, gb_error *err);
    bool (*end)(void *context, gb_error *err);
} gb_upload_sink;

typedef struct gb_upload_reader gb_upload_reader;

/* Either header may be NULL. */
bool gb_upload_reader_open(const char *content_type, const char *content_encoding,
                           gb_upload_sink sink, gb_upload_reader **reader, gb_error *err);
bool gb_upload_reader_feed(gb_upload_reader *reader, const char *data, size_t size, gb_error *err);

/* Fails if the body was cut short, and does not end the file that it was in. */
bool gb_upload_reader_finish(gb_upload_reader *reader, gb_error *err);
void gb_upload_reader_free(gb_upload_reader *reader);
GB_DEFINE_AUTO(gb_upload_reader)

#endif
