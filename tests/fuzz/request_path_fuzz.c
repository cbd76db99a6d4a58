/* The path of a brokered request, and replacing text in its reply. The input is both of them. */
#include "base/text.h"
#include "fuzz/support/target.h"
#include "worker/egress/redactor.h"
#include "worker/egress/request_path.h"

#include <string.h>

static void check_path(const char *target)
{
    GB_AUTO_FREE char *path = gb_request_path(target);
    if (!path)
        return;
    GB_AUTO_FREE char *closed = gb_format("%s/", path);
    GB_AUTO_FREE char *again = gb_request_path(path);
    REQUIRE(*path == '/' && !strstr(closed, "/../") && !strstr(closed, "/./"));
    REQUIRE(!strpbrk(path, "?#\\ ") && !strcasestr(path, "%2e") && is_one_line(path));
    REQUIRE(again && strcmp(again, path) == 0);
}

static char *replaced(const char *text, size_t step)
{
    static const char *const pairs[] = {"aab", "1", "aabaa", "2", "/a/", "3", NULL};
    GB_AUTO_BUFFER held = {0};
    gb_buffer clean = {0};
    for (size_t size; (size = strnlen(text, step)); text += size) {
        gb_buffer_append(&held, text, size);
        gb_replace(pairs, &held, false, &clean);
        REQUIRE(held.length < strlen("aabaa"));
    }
    gb_replace(pairs, &held, true, &clean);
    return gb_buffer_take(&clean);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GB_AUTO_FREE char *text = gb_copy_bytes(data, size);
    GB_AUTO_FREE char *whole = replaced(text, size + 1);
    GB_AUTO_FREE char *cut = replaced(text, size % 3 + 1);
    REQUIRE(strcmp(whole, cut) == 0 && !strstr(whole, "aab"));
    check_path(text);
    return 0;
}
