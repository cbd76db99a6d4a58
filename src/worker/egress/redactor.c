#include "worker/egress/redactor.h"

#include <limits.h>
#include <string.h>

/* The pair whose text is at `data`. Unless this is the `last`, that may run on past `size`. */
static const char *const *match(const char *const *pairs, const char *data, size_t size, bool last)
{
    const char *const *best = NULL;
    for (size_t longest = 0; *pairs; pairs += 2) {
        size_t length = **pairs == *data ? strlen(*pairs) : 0;
        if (length > longest && (length <= size || !last) &&
            memcmp(*pairs, data, GB_MIN(length, size)) == 0) {
            best = pairs;
            longest = length;
        }
    }
    return best;
}

void gb_replace(const char *const *pairs, gb_buffer *held, bool last, gb_buffer *clean)
{
    bool starts[UCHAR_MAX + 1] = {false};
    for (const char *const *pair = pairs; *pair; pair += 2)
        starts[(unsigned char)**pair] = true;
    size_t at = 0;
    while (at < held->length) {
        const char *const *pair = starts[(unsigned char)held->data[at]]
                                      ? match(pairs, held->data + at, held->length - at, last)
                                      : NULL;
        if (!pair) {
            at++;
            continue;
        }
        if (strlen(pair[0]) > held->length - at)
            break;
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
