#include "base/error.h"
#include "base/text.h"
#include "ports/adapter.h"
#include "ports/resolve.h"

#include <limits.h>
#include <string.h>

/* What the caller probably meant by /workspace/a, ./a or a/, for free(). NULL if that is unclear.
 */
static char *plain_form(const char *path)
{
    if (gb_starts_with(path, GB_WORKSPACE_ROOT "/") || strcmp(path, GB_WORKSPACE_ROOT) == 0)
        path += strlen(GB_WORKSPACE_ROOT);
    else if (path[0] == '/')
        return NULL;
    GB_AUTO_FREE char *components = gb_copy_string(path);
    GB_AUTO_BUFFER plain = {0};
    for (char *rest = components, *name; (name = strsep(&rest, "/"));) {
        if (strcmp(name, "..") == 0)
            return NULL;
        if (*name && strcmp(name, ".") != 0)
            gb_buffer_printf(&plain, "%s%s", plain.length ? "/" : "", name);
    }
    return gb_printable(plain.length ? plain.data : ".");
}

static bool refuse(const char *path, size_t length, const char *fault, gb_error *err)
{
    GB_AUTO_FREE char *given = gb_copy_bytes(path, length);
    GB_AUTO_FREE char *shown = gb_printable(given);
    GB_AUTO_FREE char *plain = plain_form(given);
    if (plain)
        return GB_FAIL(err, GB_WORKSPACE_ESCAPE, "the path \"%.300s\" %s: send \"%.300s\"", shown,
                       fault, plain);
    return GB_FAIL(err, GB_WORKSPACE_ESCAPE,
                   "the path \"%.300s\" %s: send a path inside the workspace, such as \"src/a.py\"",
                   shown, fault);
}

bool gb_path_check(const char *path, size_t length, gb_error *err)
{
    if (length == 0 || (length == 1 && path[0] == '.'))
        return true;
    if (length > GB_RELATIVE_MAX)
        return GB_FAIL(err, GB_WORKSPACE_ESCAPE,
                       "the path is %zu bytes long, and at most %zu fit under /workspace", length,
                       GB_RELATIVE_MAX);
    if (memchr(path, '\0', length))
        return GB_FAIL(err, GB_WORKSPACE_ESCAPE, "the path holds a NUL byte");
    if (path[0] == '/')
        return refuse(path, length, "is absolute", err);
    for (size_t start = 0; start <= length;) {
        const char *slash = memchr(path + start, '/', length - start);
        size_t size = slash ? (size_t)(slash - path) - start : length - start;
        if (size == 0)
            return refuse(path, length, "has an empty component", err);
        if (size <= 2 && memcmp(path + start, "..", size) == 0)
            return refuse(path, length, size == 1 ? "holds \".\"" : "holds \"..\"", err);
        if (size > NAME_MAX)
            return GB_FAIL(err, GB_WORKSPACE_ESCAPE,
                           "a name in the path is %zu bytes long, and the limit is %d", size,
                           NAME_MAX);
        start += size + 1;
    }
    return true;
}

const char *gb_path_from_root(const char *path)
{
    return !path || strcmp(path, ".") == 0 ? "" : path;
}
