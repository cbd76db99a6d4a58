#include "config/key.h"

#include "base/error.h"
#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#define DIGITS "0123456789"

static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};

/* G, Gi, GB and GiB all stand for the same power of 1024, as they do for memory elsewhere. */
static bool read_unit(const char *text, uint64_t *factor)
{
    *factor = 1;
    if (!*text || strcasecmp(text, "B") == 0 || strcasecmp(text, units[0]) == 0)
        return true;
    for (size_t i = 1; i < GB_COUNT(units); i++) {
        *factor *= GB_KIB;
        if (toupper((unsigned char)text[0]) == units[i][0])
            return strncasecmp(text, units[i], strlen(text)) == 0 || strcasecmp(text + 1, "B") == 0;
    }
    return false;
}

bool gb_parse_size(const char *text, uint64_t *bytes, gb_error *err)
{
    const char *rest = text + strspn(text, DIGITS);
    bool has_digits = rest > text;
    bool has_fraction = rest[0] == '.' && isdigit((unsigned char)rest[1]);
    if (has_fraction)
        rest += 1 + strspn(rest + 1, DIGITS);
    GB_AUTO_FREE char *shown = gb_printable(text);
    uint64_t factor;
    if (!has_digits || !read_unit(rest + strspn(rest, " "), &factor) ||
        (has_fraction && factor == 1))
        return GB_FAIL(err, GB_CONFIGURATION,
                       "\"%.80s\" is not a size: write it like 2GiB, 512 MiB, 1.5G or 1048576",
                       shown);
    long double size = strtold(text, NULL) * (long double)factor;
    if (size > (long double)INT64_MAX)
        return GB_FAIL(err, GB_CONFIGURATION, "the size \"%.80s\" is too large", shown);
    *bytes = (uint64_t)size;
    return true;
}

char *gb_format_size(uint64_t bytes)
{
    size_t unit = 0;
    uint64_t factor = 1;
    for (; unit + 1 < GB_COUNT(units) && bytes / factor >= GB_KIB; unit++)
        factor *= GB_KIB;
    if (bytes % factor == 0)
        return gb_format("%" PRIu64 " %s", bytes / factor, bytes == 1 ? "byte" : units[unit]);
    return gb_format("%.1f %s", (double)bytes / (double)factor, units[unit]);
}
