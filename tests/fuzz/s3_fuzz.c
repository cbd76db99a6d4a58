/* The elements of an S3 reply. The input is a reply's body. */
#include "artifacts/store/s3_client.h"
#include "fuzz/support/target.h"

#include <string.h>

static void check_round_trip(const char *text)
{
    GB_AUTO_BUFFER written = {0};
    gb_buffer_append_text(&written, "<Key>");
    for (const char *at = text; *at; at++)
        if (*at == '&' || *at == '<')
            gb_buffer_append_text(&written, *at == '&' ? "&amp;" : "&lt;");
        else
            gb_buffer_append(&written, at, 1);
    gb_buffer_append_text(&written, "</Key>");
    const char *cursor = written.data;
    GB_AUTO_FREE char *read = gb_s3_element(&cursor, "Key");
    REQUIRE(read && strcmp(read, text) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GB_AUTO_FREE char *body = gb_copy_bytes(data, size);
    check_round_trip(body);
    for (const char *cursor = body;;) {
        const char *before = cursor;
        GB_AUTO_FREE char *key = gb_s3_element(&cursor, "Key");
        if (!key)
            return 0;
        REQUIRE(cursor <= body + size && before + strlen(key) < cursor);
        GB_AUTO_FREE char *escaped = gb_s3_escape(key);
        REQUIRE(is_one_line(escaped) && !strpbrk(escaped, "&=+#? "));
    }
}
