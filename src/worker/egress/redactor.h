/* Takes a secret out of a stream, for a host that echoes the header it was sent. It finds the exact
 * bytes, however the stream is cut, and no other encoding of them. */
#ifndef GB_WORKER_EGRESS_REDACTOR_H
#define GB_WORKER_EGRESS_REDACTOR_H

#include "base/buffer.h"

#include <glovebox/credentials.h>

/* Moves `held` to `clean`, with GB_REDACTED in place of the secret, which may be NULL. Unless this
 * is the `last` of the stream, it leaves what could be the secret's start. */
void gb_redact(const gb_secret_value *secret, gb_buffer *held, bool last, gb_buffer *clean);

#endif
