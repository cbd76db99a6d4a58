/* libmicrohttpd's own reader of forms does not say where a part ends, nor take a body that has to
 * be inflated first. */
#include "worker/fronts/e2b/upload.h"

#include "base/error.h"
#include "base/text.h"

#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#define BOUNDARY_MAX 70
#define HEAD_BYTES_MAX (16 * 1024)
#define SKIPPED_BYTES_MAX (64 * 1024)
#define BLOCK_BYTES (64 * 1024)
#define GZIP_WINDOW (16 + MAX_WBITS)

struct gb_upload_reader {
    gb_upload_sink sink;
    z_stream zip;
    bool is_zipped, zip_ended;
    char *delimiter; /* NULL unless the body is multipart */
    enum {
        IN_PART, /* or before the first */
        AT_HEAD,
        CLOSED,
    } state;
    bool in_file;
    gb_buffer held;
    size_t skipped; /* bytes that belong to no file */
};

/* The value of a header's parameter, for free(); or NULL. */
static char *parameter_of(const char *header, const char *name)
{
    for (const char *at = strchr(header, ';'); at; at = strchr(at, ';')) {
        at += 1 + strspn(at + 1, " \t");
        size_t length = strcspn(at, "=;");
        bool is_wanted = length == strlen(name) && strncasecmp(at, name, length) == 0;
        at += length + (at[length] == '=');
        bool quoted = *at == '"';
        GB_AUTO_BUFFER value = {0};
        for (at += quoted; *at && !strchr(quoted ? "\"" : "; \t", *at); at++) {
            at += quoted && *at == '\\' && (at[1] == '\\' || at[1] == '"');
            gb_buffer_append(&value, at, 1);
        }
        if (is_wanted)
            return gb_buffer_take(&value);
    }
    return NULL;
}

/* Browsers and their like write three characters so, and nothing else. */
static void unescape_filename(char *name)
{
    static const char *const escapes[] = {"\"%22", "\r%0D", "\n%0A"};
    char *out = name;
    for (const char *in = name; *in; out++) {
        size_t i = 0;
        while (i < GB_COUNT(escapes) && !gb_starts_with(in, escapes[i] + 1))
            i++;
        *out = *(i < GB_COUNT(escapes) ? escapes[i] : in);
        in += i < GB_COUNT(escapes) ? strlen(escapes[i] + 1) : 1;
    }
    *out = '\0';
}

static bool begin_file(gb_upload_reader *self, const char *filename, gb_error *err)
{
    self->in_file = true;
    return self->sink.begin(self->sink.context, filename, err);
}

static bool end_file(gb_upload_reader *self, gb_error *err)
{
    bool was_in_file = self->in_file;
    self->in_file = false;
    return !was_in_file || self->sink.end(self->sink.context, err);
}

static bool pass(gb_upload_reader *self, const char *data, size_t size, gb_error *err)
{
    if (self->in_file)
        return !size || self->sink.write(self->sink.context, data, size, err);
    return (self->skipped += size) <= SKIPPED_BYTES_MAX ||
           GB_FAIL(err, GB_BAD_REQUEST,
                   "over 64 KiB of the body is outside the parts named \"file\"");
}

static bool begin_part(gb_upload_reader *self, size_t length, gb_error *err)
{
    static const char field[] = "\r\nContent-Disposition:";
    GB_AUTO_FREE char *head = gb_copy_bytes(self->held.data, length);
    char *disposition = strcasestr(head, field);
    if (!disposition || strlen(head) != length || !gb_is_utf8(head, length))
        return GB_FAIL(err, GB_BAD_REQUEST, "each part needs a Content-Disposition, in UTF-8");
    disposition += strlen(field);
    disposition[strcspn(disposition, "\r")] = '\0';
    GB_AUTO_FREE char *name = parameter_of(disposition, "name");
    GB_AUTO_FREE char *filename = parameter_of(disposition, "filename");
    if (!name || strcmp(name, "file") != 0)
        return pass(self, head, length, err);
    if (filename)
        unescape_filename(filename);
    return begin_file(self, filename, err);
}

/* Each of these two sets `moved` if the state has changed. */
static bool read_head(gb_upload_reader *self, bool *moved, gb_error *err)
{
    static const char blank_line[] = "\r\n\r\n";
    gb_buffer *held = &self->held;
    const char *end =
        memmem(held->data, GB_MIN(held->length, HEAD_BYTES_MAX), blank_line, strlen(blank_line));
    if (gb_starts_with(held->data, "--")) {
        self->state = CLOSED;
        return *moved = true;
    }
    if (!end)
        return held->length < HEAD_BYTES_MAX ||
               GB_FAIL(err, GB_BAD_REQUEST, "a part's head is larger than 16 KiB");
    size_t length = (size_t)(end - held->data);
    if (!begin_part(self, length, err))
        return false;
    gb_buffer_consume(held, length + strlen(blank_line));
    self->state = IN_PART;
    return *moved = true;
}

static bool read_part(gb_upload_reader *self, bool *moved, gb_error *err)
{
    gb_buffer *held = &self->held;
    size_t length = strlen(self->delimiter);
    const char *end = memmem(held->data, held->length, self->delimiter, length);
    size_t size =
        end ? (size_t)(end - held->data) : held->length - GB_MIN(held->length, length - 1);
    if (!pass(self, held->data, size, err))
        return false;
    gb_buffer_consume(held, size + (end ? length : 0));
    if (!end)
        return true;
    self->state = AT_HEAD;
    *moved = true;
    return end_file(self, err);
}

static bool take(gb_upload_reader *self, const char *data, size_t size, gb_error *err)
{
    if (!self->delimiter || self->state == CLOSED)
        return pass(self, data, size, err);
    gb_buffer_append(&self->held, data, size);
    for (bool moved = true; moved && self->held.length && self->state != CLOSED;) {
        moved = false;
        if (!(self->state == AT_HEAD ? read_head : read_part)(self, &moved, err))
            return false;
    }
    return true;
}

bool gb_upload_reader_open(const char *content_type, const char *content_encoding,
                           gb_upload_sink sink, gb_upload_reader **reader, gb_error *err)
{
    static const char multipart[] = "multipart/form-data";
    GB_AUTO(gb_upload_reader) *made = gb_alloc(sizeof *made);
    made->sink = sink;
    if (content_encoding && strcasecmp(content_encoding, "identity") != 0) {
        if (strcasecmp(content_encoding, "gzip") != 0)
            return GB_FAIL(err, GB_BAD_REQUEST, "Content-Encoding can only be gzip");
        if (inflateInit2(&made->zip, GZIP_WINDOW) != Z_OK)
            abort(); /* out of memory */
        made->is_zipped = true;
    }
    if (content_type && strncasecmp(content_type, multipart, strlen(multipart)) == 0) {
        GB_AUTO_FREE char *boundary = parameter_of(content_type, "boundary");
        if (!boundary || !*boundary || strlen(boundary) > BOUNDARY_MAX)
            return GB_FAIL(err, GB_BAD_REQUEST, "Content-Type needs a boundary of up to %d bytes",
                           BOUNDARY_MAX);
        made->delimiter = gb_format("\r\n--%s", boundary);
        gb_buffer_append_text(&made->held, "\r\n"); /* The first needs no line break before it. */
    } else if (!begin_file(made, NULL, err)) {
        return false;
    }
    *reader = GB_TAKE(made);
    return true;
}

bool gb_upload_reader_feed(gb_upload_reader *reader, const char *data, size_t size, gb_error *err)
{
    if (!reader->is_zipped)
        return take(reader, data, size, err);
    z_stream *zip = &reader->zip;
    zip->next_in = (const Bytef *)data;
    zip->avail_in = (uInt)size;
    do {
        char block[BLOCK_BYTES];
        if (reader->zip_ended && !zip->avail_in)
            break;
        if (reader->zip_ended) /* Another member follows. */
            inflateReset(zip);
        zip->next_out = (Bytef *)block;
        zip->avail_out = sizeof block;
        int status = inflate(zip, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
            return GB_FAIL(err, GB_BAD_REQUEST, "the body is not gzip");
        reader->zip_ended = status == Z_STREAM_END;
        if (!take(reader, block, sizeof block - zip->avail_out, err))
            return false;
    } while (zip->avail_in || !zip->avail_out);
    return true;
}

bool gb_upload_reader_finish(gb_upload_reader *reader, gb_error *err)
{
    if ((reader->is_zipped && !reader->zip_ended) || (reader->delimiter && reader->state != CLOSED))
        return GB_FAIL(err, GB_BAD_REQUEST, "the body stops before its end");
    return end_file(reader, err);
}

void gb_upload_reader_free(gb_upload_reader *reader)
{
    if (!reader)
        return;
    if (reader->is_zipped)
        inflateEnd(&reader->zip);
    gb_buffer_release(&reader->held);
    free(reader->delimiter);
    free(reader);
}
