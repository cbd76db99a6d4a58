#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void move_to_front(gb_buffer *buffer)
{
    if (buffer->block && buffer->data != buffer->block)
        memmove(buffer->block, buffer->data, buffer->length + 1);
    buffer->data = buffer->block;
}

char *gb_buffer_reserve(gb_buffer *buffer, size_t size)
{
    size_t needed = buffer->length + size + 1;
    size_t consumed = buffer->block ? (size_t)(buffer->data - buffer->block) : 0;
    if (!buffer->block || consumed + needed > buffer->capacity) {
        move_to_front(buffer);
        if (!buffer->block || needed > buffer->capacity / 2) {
            buffer->capacity = GB_MAX(needed + needed / 2, GB_MAX(buffer->capacity, 64));
            buffer->data = buffer->block = gb_resize(buffer->block, buffer->capacity, 1);
            buffer->data[buffer->length] = '\0';
        }
    }
    return buffer->data + buffer->length;
}

void gb_buffer_commit(gb_buffer *buffer, size_t size)
{
    buffer->length += size;
    buffer->data[buffer->length] = '\0';
}

void gb_buffer_append(gb_buffer *buffer, const void *data, size_t size)
{
    char *room = gb_buffer_reserve(buffer, size);
    if (size)
        memcpy(room, data, size);
    gb_buffer_commit(buffer, size);
}

void gb_buffer_append_text(gb_buffer *buffer, const char *text)
{
    gb_buffer_append(buffer, text, strlen(text));
}

void gb_buffer_printf(gb_buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0)
        return;
    va_start(arguments, format);
    vsnprintf(gb_buffer_reserve(buffer, (size_t)length), (size_t)length + 1, format, arguments);
    va_end(arguments);
    gb_buffer_commit(buffer, (size_t)length);
}

void gb_buffer_consume(gb_buffer *buffer, size_t size)
{
    if (size) {
        buffer->data += size;
        buffer->length -= size;
    }
}

void gb_buffer_truncate(gb_buffer *buffer, size_t length)
{
    if (length < buffer->length) {
        buffer->length = length;
        buffer->data[length] = '\0';
    }
}

char *gb_buffer_take(gb_buffer *buffer)
{
    move_to_front(buffer);
    char *text = buffer->block ? buffer->block : gb_alloc(1);
    *buffer = (gb_buffer){0};
    return text;
}

void gb_buffer_release(gb_buffer *buffer)
{
    free(buffer->block);
    *buffer = (gb_buffer){0};
}
