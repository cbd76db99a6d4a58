/* A screen looks at the start of a stream before any of it is passed on. */
#ifndef GB_EGRESS_SCREEN_H
#define GB_EGRESS_SCREEN_H

#include "base/buffer.h"

typedef enum gb_screening {
    GB_SCREEN_MORE,    /* call again when more has come */
    GB_SCREEN_OPAQUE,  /* what is held, and all that follows, passes unseen */
    GB_SCREEN_END,     /* nothing more may pass, though the other direction goes on */
    GB_SCREEN_REFUSED, /* the connection ends */
} gb_screening;

/* `inspect` moves what may pass from `held` to `cleared`, and bounds what it leaves. */
typedef struct gb_screen {
    gb_screening (*inspect)(void *context, gb_buffer *held, gb_buffer *cleared);
    void *context;
} gb_screen;

#endif
