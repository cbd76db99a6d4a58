#include "artifacts/store/s3_signature.h"

#include "base/digest.h"
#include "base/secret.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>
#include <time.h>

#define ALGORITHM "AWS4-HMAC-SHA256"

void gb_s3_keys_release(gb_s3_keys *keys)
{
    gb_buffer_wipe(&keys->id);
    gb_buffer_wipe(&keys->secret);
    gb_buffer_wipe(&keys->session_token);
}

/* Each step's HMAC is the key of the next. */
static void chain(const char *secret, const char *const *steps, char hex[GB_SHA256_SIZE])
{
    gb_buffer key = {0};
    gb_buffer_printf(&key, "AWS4%s", secret);
    for (; *steps; steps++) {
        unsigned char next[SHA256_DIGEST_LENGTH] = {0};
        HMAC(EVP_sha256(), key.data, (int)key.length, (const unsigned char *)*steps, strlen(*steps),
             next, NULL);
        gb_buffer_wipe(&key);
        gb_buffer_append(&key, next, sizeof next);
    }
    gb_hex(key.data, key.length, hex);
    gb_buffer_wipe(&key);
}

void gb_s3_sign(const gb_s3_keys *keys, const gb_s3_message *message, gb_strings *headers)
{
    char day[16], date[32], digest[GB_SHA256_SIZE];
    struct tm now;
    gmtime_r(&(time_t){time(NULL)}, &now);
    strftime(day, sizeof day, "%Y%m%d", &now);
    strftime(date, sizeof date, "%Y%m%dT%H%M%SZ", &now);
    gb_sha256(message->body, message->body_size, digest);

    const char *const sorted[][2] = {{"host", message->host},
                                     {"x-amz-content-sha256", digest},
                                     {"x-amz-date", date},
                                     {"x-amz-security-token", keys->session_token.data}};
    GB_AUTO_BUFFER names = {0};
    GB_AUTO_BUFFER request = {0};
    gb_buffer_printf(&request, "%s\n%s\n%s\n", message->method, message->path, message->query);
    for (size_t i = 0; i < GB_COUNT(sorted) && sorted[i][1] && *sorted[i][1]; i++) {
        gb_strings_adopt(headers, gb_format("%s: %s", sorted[i][0], sorted[i][1]));
        gb_buffer_printf(&request, "%s:%s\n", sorted[i][0], sorted[i][1]);
        gb_buffer_printf(&names, "%s%s", i ? ";" : "", sorted[i][0]);
    }
    gb_buffer_printf(&request, "\n%s\n%s", names.data, digest);
    gb_sha256(request.data, request.length, digest);

    GB_AUTO_FREE char *scope = gb_format("%s/%s/s3/aws4_request", day, message->region);
    GB_AUTO_FREE char *text = gb_format(ALGORITHM "\n%s\n%s\n%s", date, scope, digest);
    chain(keys->secret.data,
          (const char *[]){day, message->region, "s3", "aws4_request", text, NULL}, digest);
    gb_strings_adopt(headers, gb_format("Authorization: " ALGORITHM
                                        " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
                                        keys->id.data, scope, names.data, digest));
}
