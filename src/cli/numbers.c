#include "cli/numbers.h"

#include "base/error.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

#define SECONDS_MAX 999999999

static bool is_between(const char *text, uint64_t least, uint64_t most, uint64_t *number)
{
    *number = strtoull(text, NULL, 10);
    return *text && !text[strspn(text, "0123456789")] && *number >= least && *number <= most;
}

bool gb_read_count(const char *option, const char *text, uint64_t least, uint64_t most,
                   uint64_t *number, gb_error *err)
{
    return !text || is_between(text, least, most, number) ||
           GB_FAIL(err, GB_BAD_REQUEST, "%s takes a number from %" PRIu64 " to %" PRIu64, option,
                   least, most);
}

bool gb_read_seconds(const char *option, const char *text, uint64_t *seconds, gb_error *err)
{
    if (is_between(text, 1, SECONDS_MAX, seconds))
        return true;
    GB_AUTO_FREE char *shown = gb_printable(text);
    return GB_FAIL(err, GB_BAD_REQUEST, "%s takes a whole number of seconds from 1, not \"%s\"",
                   option, shown);
}
