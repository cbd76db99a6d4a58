#include "config/text_file.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "config/root_files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#define VALUE_BYTES_MAX (16 * 1024)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define WHITE_SPACE " \t\n\v\f"

static void unify_line_endings(gb_buffer *text)
{
    size_t kept = 0;
    for (const char *at = text->data; *at; at++)
        if (at[0] != '\r' || at[1] != '\n')
            text->data[kept++] = (char)(*at == '\r' ? '\n' : *at);
    gb_buffer_truncate(text, kept);
}

bool gb_read_text_file(const char *key, const char *path, size_t limit, gb_buffer *text,
                       gb_error *err)
{
    if (!gb_read_file(AT_FDCWD, path, limit, text) &&
        !(errno == EACCES && gb_root_files_find(path, limit, text)))
        return errno == EFBIG
                   ? GB_FAIL(err, GB_CONFIGURATION, "%s %s may hold at most %zu KiB", key, path,
                             limit / 1024)
                   : GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot read %s %s", key, path);
    if (strlen(text->data) != text->length)
        return GB_FAIL(err, GB_CONFIGURATION,
                       "%s %s is UTF-16, UTF-32 or not text at all: save it as UTF-8", key, path);
    if (gb_starts_with(text->data, BYTE_ORDER_MARK))
        gb_buffer_consume(text, strlen(BYTE_ORDER_MARK));
    unify_line_endings(text);
    return true;
}

bool gb_read_value_file(const char *key, const char *path, gb_buffer *text, gb_error *err)
{
    if (!gb_read_text_file(key, path, VALUE_BYTES_MAX, text, err))
        return false;
    gb_buffer_consume(text, strspn(text->data, WHITE_SPACE));
    while (text->length && strchr(WHITE_SPACE, text->data[text->length - 1]))
        gb_buffer_truncate(text, text->length - 1);
    return text->length || GB_FAIL(err, GB_CONFIGURATION, "%s %s is empty", key, path);
}
