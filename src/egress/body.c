#include "egress/body.h"

#include <inttypes.h>
#include <string.h>

#define LINE_BYTES_MAX 4096
#define SIZE_DIGITS_MAX 15

static bool read_chunk_size(gb_body_check *body, const char *line, gb_buffer *cleared)
{
    size_t digits = strspn(line, "0123456789abcdefABCDEF");
    if (digits == 0 || digits > SIZE_DIGITS_MAX || !strchr("; \t", line[digits]))
        return false;
    body->left = strtoull(line, NULL, 16);
    body->next = body->left ? GB_BODY_CHUNK_END : GB_BODY_TRAILER;
    gb_buffer_printf(cleared, "%" PRIx64 "\r\n", body->left);
    return true;
}

static bool read_line(gb_body_check *body, const char *line, gb_buffer *cleared)
{
    if (body->next == GB_BODY_CHUNK_SIZE)
        return read_chunk_size(body, line, cleared);
    if (*line)
        return body->next == GB_BODY_TRAILER;
    gb_buffer_append_text(cleared, "\r\n");
    body->next = body->next == GB_BODY_TRAILER ? GB_BODY_SIZED : GB_BODY_CHUNK_SIZE;
    return true;
}

gb_screening gb_screen_body(void *check, gb_buffer *held, gb_buffer *cleared)
{
    gb_body_check *body = check;
    for (;;) {
        size_t passing = GB_MIN(body->left, held->length);
        gb_buffer_append(cleared, held->data, passing);
        gb_buffer_consume(held, passing);
        body->left -= passing;
        if (body->left == 0 && body->next == GB_BODY_SIZED)
            return GB_SCREEN_END;
        if (held->length == 0)
            return GB_SCREEN_MORE;
        const char *end = memmem(held->data, GB_MIN(held->length, LINE_BYTES_MAX), "\r\n", 2);
        if (!end)
            return held->length < LINE_BYTES_MAX ? GB_SCREEN_MORE : GB_SCREEN_REFUSED;
        size_t length = (size_t)(end - held->data);
        GB_AUTO_FREE char *line = gb_copy_bytes(held->data, length);
        gb_buffer_consume(held, length + 2);
        if (!read_line(body, line, cleared))
            return GB_SCREEN_REFUSED;
    }
}
