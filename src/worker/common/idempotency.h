/* A key by which a caller can repeat a request that makes something, and get the first answer. */
#ifndef GB_WORKER_COMMON_IDEMPOTENCY_H
#define GB_WORKER_COMMON_IDEMPOTENCY_H

#include <glovebox/error.h>
#include <jansson.h>

#define GB_IDEMPOTENCY_HEADER "Idempotency-Key"
#define GB_IDEMPOTENCY_KEY_MAX 255

/* Both are empty without a key. The key salts the request's digest and is itself never stored, so
 * the digests are of no help in guessing a secret that the request held. */
typedef struct gb_idempotency {
    char key_sha256[GB_SHA256_SIZE];
    char request_sha256[GB_SHA256_SIZE];
} gb_idempotency;

/* `key` may be NULL. It has a meaning only for its `owner`, the id of a tenant or of a run. */
bool gb_idempotency_read(const char *key, const char *owner, const json_t *request,
                         gb_idempotency *once, gb_error *err);

/* GB_BAD_REQUEST unless the request is the one that first had the key. */
bool gb_idempotency_match(const gb_idempotency *once, const char *first_request_sha256,
                          gb_error *err);

#endif
