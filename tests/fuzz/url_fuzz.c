/* The URL of a fetch on the first line, and on each further line the place it is redirected to. */
#include "base/text.h"
#include "fuzz/support/target.h"
#include "worker/egress/url.h"

#include <string.h>

/* The guard judges the origin, and libcurl is given the text. */
static void check(const gb_url *url)
{
    REQUIRE(is_one_line(url->text));
    REQUIRE(gb_starts_with(url->text, url->https ? "https://" : "http://"));
    if (strlen(url->text) > GB_URL_BYTES_MAX)
        return;
    GB_AUTO_URL again = {0};
    REQUIRE_OK(gb_url_read(NULL, url->text, &again, &err));
    REQUIRE(gb_url_same_origin(url, &again));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GB_AUTO_FREE char *lines = gb_copy_bytes(size ? (const char *)data : "", size);
    GB_AUTO_URL url = {0};
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        gb_url next;
        gb_error err;
        if (!gb_url_read(url.text ? &url : NULL, line, &next, &err)) {
            REQUIRE(err.status == GB_TOOL_VALIDATION);
            break;
        }
        gb_url_release(&url);
        url = next;
        check(&url);
    }
    return 0;
}
