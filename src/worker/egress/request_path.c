#include "worker/egress/request_path.h"

#include "base/text.h"

#include <ctype.h>
#include <string.h>

#define UNRESERVED "-._~"
#define DELIMITERS "/!$&'()*+,;=:@"
#define DECODINGS_MAX 4

static bool is_escape(const char *text)
{
    return text[0] == '%' && isxdigit((unsigned char)text[1]) && isxdigit((unsigned char)text[2]);
}

static unsigned char escaped_byte(const char *escape)
{
    return (unsigned char)strtoul((char[]){escape[1], escape[2], '\0'}, NULL, 16);
}

static char *spell_once(const char *target)
{
    gb_buffer path = {0};
    for (const char *at = target; *at && *at != '?' && *at != '#';) {
        bool escaped = is_escape(at);
        unsigned char byte = escaped ? escaped_byte(at) : (unsigned char)*at;
        if (byte && byte < 0x80 &&
            (isalnum(byte) || strchr(UNRESERVED, byte) || (!escaped && strchr(DELIMITERS, byte))))
            gb_buffer_append(&path, &byte, 1);
        else if (escaped) /* A signature may cover the case of its digits. */
            gb_buffer_append(&path, at, 3);
        else
            gb_buffer_printf(&path, "%%%02X", byte);
        at += escaped ? 3 : 1;
    }
    return gb_buffer_take(&path);
}

static char *resolve_dots(char *spelled)
{
    gb_buffer path = {0};
    for (char *rest = spelled + 1, *segment; (segment = strsep(&rest, "/"));) {
        bool up = strcmp(segment, "..") == 0, dots = up || strcmp(segment, ".") == 0;
        if (up && path.length)
            gb_buffer_truncate(&path, (size_t)(strrchr(path.data, '/') - path.data));
        if (!dots || !rest)
            gb_buffer_printf(&path, "/%s", dots ? "" : segment);
    }
    return gb_buffer_take(&path);
}

/* In place. False for a control character. */
static bool decode(char *text, bool *changed)
{
    char *to = text;
    *changed = false;
    for (const char *at = text; *at; to++) {
        bool escaped = is_escape(at);
        unsigned char byte = escaped ? escaped_byte(at) : (unsigned char)*at;
        if (byte < ' ' || byte == 0x7f)
            return false;
        *to = (char)byte;
        *changed |= escaped;
        at += escaped ? 3 : 1;
    }
    *to = '\0';
    return true;
}

/* Some servers decode twice, take \ for /, or drop a segment's parameters and trailing spaces. */
static bool may_climb(const char *path)
{
    GB_AUTO_FREE char *text = gb_copy_string(path);
    bool changed = true;
    for (int i = 0; changed; i++)
        if (i == DECODINGS_MAX || !decode(text, &changed))
            return true;
    if (!gb_is_utf8(text, strlen(text)) || strcasestr(text, "%u002e"))
        return true;
    for (char *rest = text, *segment; (segment = strsep(&rest, "/\\"));)
        if (strstr(segment, "..") && strspn(segment, ". ") == strcspn(segment, ";?#") &&
            strchr(". ", *segment))
            return true;
    return false;
}

char *gb_request_path(const char *target)
{
    if (*target != '/')
        return NULL;
    GB_AUTO_FREE char *spelled = spell_once(target);
    GB_AUTO_FREE char *path = resolve_dots(spelled);
    return may_climb(path) ? NULL : GB_TAKE(path);
}
