#include "worker/calls/excerpt.h"

#include "base/json.h"
#include "base/text.h"

size_t gb_excerpt_share(size_t budget, size_t other_length)
{
    return budget - GB_MIN(other_length, budget / 2);
}

static json_t *encode(const char *data, size_t size, bool base64)
{
    if (size == 0)
        return json_string("");
    if (!base64)
        return gb_json_text(data, size);
    GB_AUTO_BUFFER text = {0};
    gb_append_base64(&text, data, size);
    return json_stringn_nocheck(text.data, text.length);
}

json_t *gb_excerpt(const gb_output *output, size_t share, const char *note, bool base64)
{
    if (output->length <= share)
        return encode(output->data, output->length, base64);
    size_t head = gb_utf8_floor(output->data, output->length, share * 6 / 10);
    size_t tail = gb_utf8_floor(output->data, output->length, output->length - share / 5);
    GB_AUTO_BUFFER kept = {0};
    gb_buffer_append(&kept, output->data, head);
    gb_buffer_printf(&kept, "\n[... %zu bytes left out; %s ...]\n", tail - head, note);
    gb_buffer_append(&kept, output->data + tail, output->length - tail);
    return encode(kept.data, kept.length, base64);
}
