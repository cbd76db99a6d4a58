#include "worker/egress/broker/body.h"

#include "worker/egress/redactor.h"

#include <string.h>

#define STEP_BYTES (64 * 1024)
#define EITHER_WRAPPER (MAX_WBITS + 32)

bool gb_reply_body_unpack(gb_reply_body *self, const char *coding)
{
    self->packed = (strcasecmp(coding, "gzip") == 0 || strcasecmp(coding, "deflate") == 0) &&
                   inflateInit2(&self->stream, EITHER_WRAPPER) == Z_OK;
    return self->packed;
}

/* Adds one step's worth to `held`. */
static bool unpack(gb_reply_body *self, gb_buffer *packed)
{
    z_stream *stream = &self->stream;
    if (self->unpacked_all && !packed->length)
        return true;
    if (self->unpacked_all)
        inflateReset(stream);
    stream->next_in = (Bytef *)packed->data;
    stream->avail_in = (uInt)packed->length;
    stream->next_out = (Bytef *)gb_buffer_reserve(&self->held, STEP_BYTES);
    stream->avail_out = STEP_BYTES;
    int outcome = inflate(stream, Z_SYNC_FLUSH);
    gb_buffer_commit(&self->held, STEP_BYTES - stream->avail_out);
    gb_buffer_consume(packed, packed->length - stream->avail_in);
    self->unpacked_all = outcome == Z_STREAM_END;
    return outcome == Z_OK || outcome == Z_STREAM_END || outcome == Z_BUF_ERROR;
}

static bool has_more_inside(const gb_reply_body *self)
{
    return self->packed && self->stream.next_out && !self->stream.avail_out && !self->unpacked_all;
}

static bool step(gb_reply_body *self, gb_transfer *from)
{
    if (!has_more_inside(self))
        gb_transfer_await_body(from);
    if (!from->body.length && !has_more_inside(self)) {
        if (from->outcome != CURLE_OK || (self->packed && from->received && !self->unpacked_all))
            return false;
        self->ended = true;
    } else if (!self->packed) {
        size_t size = GB_MIN(from->body.length, STEP_BYTES);
        gb_buffer_append(&self->held, from->body.data, size);
        gb_buffer_consume(&from->body, size);
    } else if (!unpack(self, &from->body)) {
        return false;
    }
    gb_replace(gb_strings_vector(&self->replacements), &self->held, self->ended, &self->ready);
    return true;
}

ssize_t gb_reply_body_read(gb_reply_body *self, gb_transfer *from, char *block, size_t capacity)
{
    while (!self->ready.length && !self->ended)
        if (!step(self, from))
            return -1;
    size_t size = GB_MIN(self->ready.length, capacity);
    if (size)
        memcpy(block, self->ready.data, size);
    gb_buffer_consume(&self->ready, size);
    return (ssize_t)size;
}

void gb_reply_body_release(gb_reply_body *self)
{
    if (self->packed)
        inflateEnd(&self->stream);
    gb_strings_release(&self->replacements);
    gb_buffer_release(&self->held);
    gb_buffer_release(&self->ready);
}
