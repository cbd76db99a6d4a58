#include "worker/common/idempotency.h"

#include "base/buffer.h"
#include "base/digest.h"
#include "base/error.h"

#include <string.h>

static bool is_key(const char *key)
{
    size_t length = 0;
    while (key[length] >= ' ' && key[length] <= '~')
        length++;
    return length && length <= GB_IDEMPOTENCY_KEY_MAX && !key[length];
}

bool gb_idempotency_read(const char *key, const char *owner, const json_t *request,
                         gb_idempotency *once, gb_error *err)
{
    *once = (gb_idempotency){0};
    if (!key)
        return true;
    if (!is_key(key))
        return GB_FAIL(err, GB_BAD_REQUEST,
                       GB_IDEMPOTENCY_HEADER " must be 1 to %d characters of printable ASCII",
                       GB_IDEMPOTENCY_KEY_MAX);
    GB_AUTO_FREE char *canonical = json_dumps(request, JSON_COMPACT | JSON_SORT_KEYS);
    if (!canonical)
        abort(); /* out of memory */
    GB_AUTO_BUFFER text = {0};
    gb_buffer_printf(&text, "%s\n%s", owner, key);
    gb_sha256(text.data, text.length, once->key_sha256);
    gb_buffer_printf(&text, "\n%s", canonical);
    gb_sha256(text.data, text.length, once->request_sha256);
    return true;
}

bool gb_idempotency_match(const gb_idempotency *once, const char *first_request_sha256,
                          gb_error *err)
{
    return strcmp(once->request_sha256, first_request_sha256) == 0 ||
           GB_FAIL(err, GB_BAD_REQUEST,
                   "this " GB_IDEMPOTENCY_HEADER " was first sent with another body: repeat that "
                   "request unchanged, or choose a new key");
}
