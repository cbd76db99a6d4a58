/* A reply's body on its way into the sandbox: unpacked if it must be read, and with text replaced.
 * It holds a bounded amount, whatever the host sends. */
#ifndef GB_WORKER_EGRESS_BROKER_BODY_H
#define GB_WORKER_EGRESS_BROKER_BODY_H

#include "worker/egress/broker/transfer.h"

#include <zlib.h>

/* All zero passes a body as it is. */
typedef struct gb_reply_body {
    gb_strings replacements; /* as gb_replace takes them */
    bool packed, unpacked_all;
    z_stream stream;
    gb_buffer held, ready;
    bool ended;
} gb_reply_body;

/* False unless `coding`, the value of Content-Encoding, is one that it can undo. */
bool gb_reply_body_unpack(gb_reply_body *self, const char *coding);

/* Waits for some bytes. 0 at the end, and -1 if the body was cut short. */
ssize_t gb_reply_body_read(gb_reply_body *self, gb_transfer *from, char *block, size_t capacity);
void gb_reply_body_release(gb_reply_body *self);

#endif
