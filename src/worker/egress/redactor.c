#include "worker/egress/redactor.h"

#include <limits.h>
#include <string.h>

/* The pair with the longest text at `data`, or NULL. */
static const char *const *match(const char *const *pairs, const char *data, size_t size)
{
    const char *const *best = NULL;
    for (size_t longest = 0; *pairs; pairs += 2) {
        size_t length = **pairs == *data ? strlen(*pairs) : 0;
        if (length > longest && length <= size && memcmp(*pairs, data, length) == 0) {
            best = pairs;
            longest = length;
        }
    }
    return best;
}

static bool may_be_inside(const char *const *pairs, char byte)
{
    bool inside = byte > ' ' && byte <= '~';
    for (; *pairs && byte && !inside; pairs += 2)
        inside = strchr(*pairs, byte);
    return inside;
}

/* Whoever reads the stream sees what is held back. If that were only the start of a secret, a host
 * that echoes their guesses would give the secret away, a byte at a time. */
static size_t undecided(const char *const *pairs, const gb_buffer *held)
{
    size_t longest = 0, count = 0;
    for (const char *const *pair = pairs; *pair; pair += 2)
        longest = GB_MAX(longest, strlen(*pair));
    while (count + 1 < longest && count < held->length &&
           may_be_inside(pairs, held->data[held->length - count - 1]))
        count++;
    return count;
}

void gb_replace(const char *const *pairs, gb_buffer *held, bool last, gb_buffer *clean)
{
    bool starts[UCHAR_MAX + 1] = {false};
    for (const char *const *pair = pairs; *pair; pair += 2)
        starts[(unsigned char)**pair] = true;
    size_t at = 0, kept = last ? 0 : undecided(pairs, held);
    while (at + kept < held->length) {
        const char *const *pair = starts[(unsigned char)held->data[at]]
                                      ? match(pairs, held->data + at, held->length - at)
                                      : NULL;
        if (!pair) {
            at++;
            continue;
        }
        gb_buffer_append(clean, held->data, at);
        gb_buffer_append_text(clean, pair[1]);
        gb_buffer_consume(held, at + strlen(pair[0]));
        at = 0;
    }
    gb_buffer_append(clean, held->data, at);
    gb_buffer_consume(held, at);
}

void gb_redact(const gb_secret_value *secret, gb_buffer *held, bool last, gb_buffer *clean)
{
    const char *pairs[] = {secret ? gb_secret_value_reveal(secret) : NULL, GB_REDACTED, NULL};
    gb_replace(pairs, held, last, clean);
}
