/* A growing byte queue. All zero is empty. After any append, a NUL follows the bytes. Whoever
 * appends outside input checks `length` against a limit of its own first. */
#ifndef GB_BASE_BUFFER_H
#define GB_BASE_BUFFER_H

#include "base/memory.h"

typedef struct gb_buffer {
    char *data; /* NULL until something is appended */
    size_t length;
    char *block;
    size_t capacity;
} gb_buffer;

#define GB_AUTO_BUFFER GB_CLEANUP(gb_buffer_release) gb_buffer

void gb_buffer_append(gb_buffer *buffer, const void *data, size_t size);
void gb_buffer_append_text(gb_buffer *buffer, const char *text);
void gb_buffer_printf(gb_buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Room for `size` more bytes, of which gb_buffer_commit then keeps the first `size`. */
char *gb_buffer_reserve(gb_buffer *buffer, size_t size);
void gb_buffer_commit(gb_buffer *buffer, size_t size);

/* Drops bytes from the front. The dropped bytes stay readable until the next append. */
void gb_buffer_consume(gb_buffer *buffer, size_t size);
void gb_buffer_truncate(gb_buffer *buffer, size_t length);

/* The contents as a string for free(), never NULL. The buffer is left empty. */
char *gb_buffer_take(gb_buffer *buffer);
void gb_buffer_release(gb_buffer *buffer);

#endif
