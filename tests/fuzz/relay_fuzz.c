/* A request to the console's relay, as "METHOD TARGET". libcurl reads whatever passes as the same
 * path on the same server, and only the page's own files pass without the secret. */
#include "base/text.h"
#include "cli/console_relay.h"
#include "fuzz/support/target.h"

#include <string.h>

static void require_part(CURLU *url, CURLUPart part, const char *wanted)
{
    char *found = NULL;
    REQUIRE(curl_url_get(url, part, &found, 0) == CURLUE_OK && strcmp(found, wanted) == 0);
    curl_free(found);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GB_AUTO_FREE char *text = gb_copy_bytes((const char *)data, size);
    char *target = text;
    const char *method = strsep(&target, " ");
    bool needs_secret = true;
    if (!target || !gb_console_relay_passes(method, target, &needs_secret))
        return 0;
    GB_AUTO_FREE char *path = gb_copy_bytes(target, strcspn(target, "?"));
    REQUIRE(needs_secret || (strcmp(method, "GET") == 0 && gb_starts_with(path, "/console")));
    REQUIRE(!strchr(path, '%'));
    GB_AUTO_FREE char *address = gb_format("http://example.com%s", target);
    CURLU *url = curl_url();
    if (curl_url_set(url, CURLUPART_URL, address, 0) == CURLUE_OK) {
        require_part(url, CURLUPART_HOST, "example.com");
        require_part(url, CURLUPART_PATH, path);
    }
    curl_url_cleanup(url);
    return 0;
}
