/* Signature Version 4. libcurl's own signer is not used, because some of its versions sign a '+'
 * in a query wrongly, and a server may put one in any id or token. */
#ifndef GB_ARTIFACTS_STORE_S3_SIGNATURE_H
#define GB_ARTIFACTS_STORE_S3_SIGNATURE_H

#include "base/buffer.h"
#include "base/strings.h"

typedef struct gb_s3_keys {
    gb_buffer id, secret, session_token; /* the last may be empty */
} gb_s3_keys;

#define GB_AUTO_S3_KEYS GB_CLEANUP(gb_s3_keys_release) gb_s3_keys
void gb_s3_keys_release(gb_s3_keys *keys);

/* The path and the query are signed as they are, so they must be in canonical form. */
typedef struct gb_s3_message {
    const char *region, *method, *host, *path, *query;
    const void *body;
    size_t body_size;
} gb_s3_message;

/* Adds the signed headers and Authorization, each as a line. The body's digest is among
 * them, so the server refuses bytes that changed on the way. */
void gb_s3_sign(const gb_s3_keys *keys, const gb_s3_message *message, gb_strings *headers);

#endif
