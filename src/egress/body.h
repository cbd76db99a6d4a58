/* Finds the end of a plain request's body, so that a second request cannot follow it to the same
 * address under another Host. The body comes from the sandbox. */
#ifndef GB_EGRESS_BODY_H
#define GB_EGRESS_BODY_H

#include "egress/screen.h"

#include <stdint.h>

typedef struct gb_body_check {
    enum {
        GB_BODY_SIZED, /* `left` bytes, and no more */
        GB_BODY_CHUNK_SIZE,
        GB_BODY_CHUNK_END,
        GB_BODY_TRAILER,
    } next;
    uint64_t left; /* to pass before `next` */
} gb_body_check;

/* A screen whose context is a gb_body_check. Chunk extensions and trailers are dropped. */
gb_screening gb_screen_body(void *check, gb_buffer *held, gb_buffer *cleared);

#endif
