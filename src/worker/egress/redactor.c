#include "worker/egress/redactor.h"

#include <string.h>

void gb_redact(const gb_secret_value *secret, gb_buffer *held, bool last, gb_buffer *clean)
{
    const char *text = secret ? gb_secret_value_reveal(secret) : "";
    size_t length = strlen(text);
    const char *found;
    while (length && held->length && (found = memmem(held->data, held->length, text, length))) {
        size_t before = (size_t)(found - held->data);
        gb_buffer_append(clean, held->data, before);
        gb_buffer_append_text(clean, GB_REDACTED);
        gb_buffer_consume(held, before + length);
    }
    size_t passing = held->length - (last || !length ? 0 : GB_MIN(held->length, length - 1));
    gb_buffer_append(clean, held->data, passing);
    gb_buffer_consume(held, passing);
}
