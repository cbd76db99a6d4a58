/* The TLS name check: a strict reader of the first bytes that a client sends into a tunnel. They
 * come from the sandbox. Without the check, a tunnel to one host would reach every other host
 * that shares its address. */
#ifndef GB_EGRESS_HELLO_H
#define GB_EGRESS_HELLO_H

#include "egress/reason.h"
#include "egress/screen.h"

#include <glovebox/egress.h>

typedef struct gb_hello_check {
    const char *expected;     /* from gb_host_read */
    gb_reason refusal;        /* set with GB_SCREEN_REFUSED */
    char named[GB_HOST_SIZE]; /* set with GB_REASON_TLS_NAME_MISMATCH */
} gb_hello_check;

/* A screen whose context is a gb_hello_check. It passes a stream that is not TLS, and a hello that
 * names the expected host or none. */
gb_screening gb_screen_hello(void *check, gb_buffer *held, gb_buffer *cleared);

#endif
