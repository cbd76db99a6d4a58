/* SHA-256, as lower-case hex. */
#ifndef GB_BASE_DIGEST_H
#define GB_BASE_DIGEST_H

#include "base/memory.h"

#include <glovebox/api.h>

typedef struct gb_digest gb_digest;

gb_digest *gb_digest_new(void);
void gb_digest_update(gb_digest *digest, const void *data, size_t size);
/* Also resets the digest for another use. */
void gb_digest_finish(gb_digest *digest, char hex[GB_SHA256_SIZE]);
void gb_digest_free(gb_digest *digest);
GB_DEFINE_AUTO(gb_digest)

void gb_sha256(const void *data, size_t size, char hex[GB_SHA256_SIZE]);

/* Hashes a file from its start, up to its end or `limit` bytes. `size` may be NULL. Sets errno. */
bool gb_sha256_fd(int fd, uint64_t limit, char hex[GB_SHA256_SIZE], uint64_t *size);

bool gb_is_sha256(const char *hex);

/* `hex` takes 2 * size + 1 bytes. */
void gb_hex(const void *data, size_t size, char *hex);

#endif
