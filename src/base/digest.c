#include "base/digest.h"

#include <errno.h>
#include <openssl/evp.h>
#include <string.h>
#include <unistd.h>

#define READ_SIZE (128 * 1024)

static void require(bool done)
{
    if (!done) /* Only for want of memory. */
        abort();
}

gb_digest *gb_digest_new(void)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    require(context && EVP_DigestInit_ex2(context, EVP_sha256(), NULL));
    return (gb_digest *)context;
}

void gb_digest_update(gb_digest *digest, const void *data, size_t size)
{
    require(EVP_DigestUpdate((EVP_MD_CTX *)digest, data, size));
}

void gb_digest_finish(gb_digest *digest, char hex[GB_SHA256_SIZE])
{
    unsigned char bytes[32];
    require(EVP_DigestFinal_ex((EVP_MD_CTX *)digest, bytes, NULL));
    require(EVP_DigestInit_ex2((EVP_MD_CTX *)digest, NULL, NULL));
    gb_hex(bytes, sizeof bytes, hex);
}

void gb_digest_free(gb_digest *digest)
{
    EVP_MD_CTX_free((EVP_MD_CTX *)digest);
}

void gb_sha256(const void *data, size_t size, char hex[GB_SHA256_SIZE])
{
    GB_AUTO(gb_digest) *digest = gb_digest_new();
    gb_digest_update(digest, data, size);
    gb_digest_finish(digest, hex);
}

bool gb_sha256_fd(int fd, uint64_t limit, char hex[GB_SHA256_SIZE], uint64_t *size)
{
    GB_AUTO(gb_digest) *digest = gb_digest_new();
    GB_AUTO_FREE char *block = gb_resize(NULL, GB_MIN(limit, READ_SIZE), 1);
    uint64_t done = 0;
    while (done < limit) {
        size_t wanted = GB_MIN(limit - done, READ_SIZE);
        ssize_t got = TEMP_FAILURE_RETRY(pread(fd, block, wanted, (off_t)done));
        if (got < 0)
            return false;
        if (got == 0)
            break;
        gb_digest_update(digest, block, (size_t)got);
        done += (uint64_t)got;
    }
    gb_digest_finish(digest, hex);
    if (size)
        *size = done;
    return true;
}

bool gb_is_sha256(const char *hex)
{
    return strspn(hex, "0123456789abcdef") == GB_SHA256_SIZE - 1 && !hex[GB_SHA256_SIZE - 1];
}

void gb_hex(const void *data, size_t size, char *hex)
{
    static const char digits[] = "0123456789abcdef";
    const unsigned char *bytes = data;
    for (size_t i = 0; i < size; i++) {
        *hex++ = digits[bytes[i] >> 4];
        *hex++ = digits[bytes[i] & 15];
    }
    *hex = '\0';
}
