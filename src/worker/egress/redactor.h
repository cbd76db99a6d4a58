/* Replacing text in a stream, however the stream is cut: above all a secret, for a host that echoes
 * the header it was sent. It finds the exact bytes, and no other encoding of them. */
#ifndef GB_WORKER_EGRESS_REDACTOR_H
#define GB_WORKER_EGRESS_REDACTOR_H

#include "base/buffer.h"

#include <glovebox/credentials.h>

/* Moves `held` to `clean`. `pairs` holds each text to find and then its replacement, and ends in
 * NULL. At one place the longest text wins, and then the first. Unless this is the `last` of the
 * stream, it leaves the final word, or as much of it as the longest text could cover. So a whole
 * line is never delayed. */
void gb_replace(const char *const *pairs, gb_buffer *held, bool last, gb_buffer *clean);

/* The same, with GB_REDACTED in place of the secret, which may be NULL. */
void gb_redact(const gb_secret_value *secret, gb_buffer *held, bool last, gb_buffer *clean);

#endif
