#include "images/manifest.h"

#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#define FIRST_LINE "glovebox-image 1"

static void put(gb_buffer *text, const char *key, const char *value)
{
    if (!value)
        return;
    gb_buffer_printf(text, "%s ", key);
    for (; *value; value++)
        if (*value == '\n' || *value == '\\')
            gb_buffer_append_text(text, *value == '\n' ? "\\n" : "\\\\");
        else
            gb_buffer_append(text, value, 1);
    gb_buffer_append_text(text, "\n");
}

bool gb_manifest_format(const gb_manifest *manifest, char **text, gb_error *err)
{
    GB_AUTO_BUFFER lines = {0};
    gb_buffer_append_text(&lines, FIRST_LINE "\n");
    put(&lines, "holds", manifest->holds);
    put(&lines, "workspace", manifest->workspace);
    put(&lines, "user", manifest->user);
    put(&lines, "workdir", manifest->workdir);
    for (size_t i = 0; i < manifest->environment.count; i++)
        put(&lines, "env", manifest->environment.items[i]);
    if (lines.length > GB_MANIFEST_MAX)
        return GB_FAIL(err, GB_BAD_REQUEST, "its ENV and description take %zu bytes, and %d fit",
                       lines.length, GB_MANIFEST_MAX);
    *text = gb_buffer_take(&lines);
    return true;
}

static char *unescape(const char *value)
{
    gb_buffer plain = {0};
    for (; *value; value++) {
        bool escaped = value[0] == '\\' && value[1];
        value += escaped;
        gb_buffer_append(&plain, escaped && *value == 'n' ? "\n" : value, 1);
    }
    return gb_buffer_take(&plain);
}

static void take(gb_manifest *manifest, const char *key, const char *value)
{
    if (strcmp(key, "holds") == 0 && !manifest->holds)
        manifest->holds = unescape(value);
    else if (strcmp(key, "workspace") == 0 && !manifest->workspace)
        manifest->workspace = unescape(value);
    else if (strcmp(key, "user") == 0 && !manifest->user)
        manifest->user = unescape(value);
    else if (strcmp(key, "workdir") == 0 && !manifest->workdir)
        manifest->workdir = unescape(value);
    else if (strcmp(key, "env") == 0 && strchr(value, '='))
        gb_strings_adopt(&manifest->environment, unescape(value));
}

bool gb_manifest_load(const char *path, gb_manifest *manifest, gb_error *err)
{
    GB_AUTO_BUFFER text = {0};
    if (!gb_read_file(AT_FDCWD, path, GB_MANIFEST_MAX, &text))
        return errno == ENOENT ||
               GB_FAIL_ERRNO(err, GB_EXECUTION_REJECTED, "cannot read the image's manifest");
    char *rest = text.data;
    if (!rest || strcmp(strsep(&rest, "\n"), FIRST_LINE) != 0)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the image was made by a later Glovebox: upgrade, or import it again");
    for (char *line; (line = strsep(&rest, "\n"));) {
        const char *key = strsep(&line, " ");
        if (line)
            take(manifest, key, line);
    }
    return true;
}

void gb_manifest_release(gb_manifest *manifest)
{
    free(GB_TAKE(manifest->holds));
    free(GB_TAKE(manifest->workspace));
    free(GB_TAKE(manifest->user));
    free(GB_TAKE(manifest->workdir));
    gb_strings_release(&manifest->environment);
}
