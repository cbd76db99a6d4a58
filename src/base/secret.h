/* Holding and comparing secrets. */
#ifndef GB_BASE_SECRET_H
#define GB_BASE_SECRET_H

#include "base/buffer.h"

#include <string.h>

#define GB_AUTO_SECRET GB_CLEANUP(gb_buffer_wipe) gb_buffer

/* Releases a buffer, having overwritten all the memory that it holds. */
static inline void gb_buffer_wipe(gb_buffer *buffer)
{
    if (buffer->block)
        explicit_bzero(buffer->block, buffer->capacity);
    gb_buffer_release(buffer);
}

/* Its time does not tell how much of `given` was right. False for NULL. */
bool gb_is_secret(const char *given, const char *secret);

#endif
