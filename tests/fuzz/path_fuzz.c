/* Path containment and the escaping of names. The input's first line is a path, and each further
 * pair of lines is a link in the workspace and its target. */
#include "base/strings.h"
#include "base/text.h"
#include "fuzz/support/target.h"
#include "ports/resolve.h"

#include <limits.h>
#include <string.h>

#define ROOT_LENGTH (sizeof GB_WORKSPACE_ROOT - 1)

static bool is_plain(const char *path)
{
    GB_AUTO_FREE char *names = gb_copy_string(path);
    for (char *rest = names, *name; (name = strsep(&rest, "/"));)
        if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || strlen(name) > NAME_MAX)
            return false;
    return strlen(path) <= GB_RELATIVE_MAX;
}

static const char *target_of(const gb_strings *lines, const char *path)
{
    for (size_t i = 1; i + 1 < lines->count; i += 2)
        if (strcmp(lines->items[i], path) == 0 && strlen(lines->items[i + 1]) < PATH_MAX)
            return lines->items[i + 1];
    return "";
}

/* The filesystem is never asked about a path that it could take for one outside. */
static bool read_link(const void *lines, const char *path, char target[GB_PATH_SIZE], gb_error *err)
{
    (void)err;
    REQUIRE(is_plain(path));
    return gb_set_string(target, GB_PATH_SIZE, target_of(lines, path));
}

/* Walks as a kernel does, from the absolute path `at`. It runs only on a walk known to end.
 * NOLINTNEXTLINE(misc-no-recursion) */
static void walk(const gb_strings *lines, const char *path, gb_buffer *at)
{
    GB_AUTO_FREE char *names = gb_copy_string(path);
    if (path[0] == '/')
        gb_buffer_truncate(at, 0);
    for (char *rest = names, *name; (name = strsep(&rest, "/"));) {
        if (strcmp(name, "..") == 0) {
            REQUIRE(at->length > ROOT_LENGTH);
            gb_buffer_truncate(at, (size_t)(strrchr(at->data, '/') - at->data));
        } else if (*name && strcmp(name, ".") != 0) {
            size_t parent = at->length;
            gb_buffer_printf(at, "/%s", name);
            const char *target = parent ? target_of(lines, at->data + ROOT_LENGTH + 1) : "";
            if (*target) {
                gb_buffer_truncate(at, parent);
                walk(lines, target, at);
            }
        }
    }
}

static void check_resolved(const gb_strings *lines)
{
    char resolved[GB_PATH_SIZE];
    gb_error refusal;
    if (!gb_resolve(&(gb_links){lines, read_link}, lines->items[0], true, resolved, &refusal)) {
        REQUIRE(refusal.status == GB_WORKSPACE_ESCAPE && is_one_line(refusal.message));
        return;
    }
    REQUIRE(!*resolved || is_plain(resolved));
    GB_AUTO_BUFFER expected = {0};
    gb_buffer_append_text(&expected, GB_WORKSPACE_ROOT);
    walk(lines, lines->items[0], &expected);
    GB_AUTO_FREE char *absolute =
        gb_format(GB_WORKSPACE_ROOT "%s%s", *resolved ? "/" : "", resolved);
    REQUIRE(strcmp(absolute, expected.data) == 0);
}

static void check_escapes(const char *name)
{
    GB_AUTO_FREE char *escaped = gb_escape_name(name);
    GB_AUTO_FREE char *restored = gb_unescape_name(escaped);
    GB_AUTO_FREE char *shown = gb_printable(name);
    REQUIRE(gb_is_utf8(escaped, strlen(escaped)) && strcmp(restored, name) == 0);
    REQUIRE(gb_is_utf8(shown, strlen(shown)) && is_one_line(shown));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GB_AUTO_FREE char *text = gb_copy_bytes(data, size);
    GB_AUTO_STRINGS lines = {0};
    check_escapes(text);
    for (char *rest = text; rest;)
        gb_strings_add(&lines, strsep(&rest, "\n"));
    const char *path = lines.items[0];
    const uint8_t *end = size ? memchr(data, '\n', size) : NULL;
    size_t length = end ? (size_t)(end - data) : size;
    bool expected = strlen(path) == length && (!*path || strcmp(path, ".") == 0 || is_plain(path));
    gb_error refusal;
    REQUIRE(gb_path_check((const char *)data, length, &refusal) == expected);
    if (expected)
        check_resolved(&lines);
    else
        REQUIRE(refusal.status == GB_WORKSPACE_ESCAPE && is_one_line(refusal.message));
    return 0;
}
