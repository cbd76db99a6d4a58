#include "base/secret.h"

#include <openssl/crypto.h>

bool gb_is_secret(const char *given, const char *secret)
{
    return given && strlen(given) == strlen(secret) &&
           CRYPTO_memcmp(given, secret, strlen(secret)) == 0;
}
