#include "worker/common/times.h"

#include "base/memory.h"

#include <string.h>
#include <time.h>

#define DIGITS "0123456789"
#define AGE_DIGITS_MAX 9

static bool parse_age(const char *text, int64_t *age_ms)
{
    static const char units[] = "smhd";
    static const int64_t seconds[] = {1, 60, 3600, 86400};
    size_t digits = strspn(text, DIGITS);
    const char *unit = text[digits] ? strchr(units, text[digits]) : NULL;
    if (digits == 0 || digits > AGE_DIGITS_MAX || !unit || text[digits + 1])
        return false;
    *age_ms = strtoll(text, NULL, 10) * seconds[unit - units] * 1000;
    return true;
}

static const char *parse_fraction(const char *text, int64_t *milliseconds)
{
    if (*text != '.')
        return text;
    for (int worth = 100; *++text >= '0' && *text <= '9'; worth /= 10)
        *milliseconds += (*text - '0') * worth;
    return text;
}

bool gb_time_parse(const char *text, int64_t now_ms, int64_t *wall_ms)
{
    static const char *const formats[] = {"%FT%T", "%F %T", "%FT%R", "%F %R", "%F"};
    int64_t age_ms, milliseconds = 0;
    if (parse_age(text, &age_ms)) {
        *wall_ms = now_ms - age_ms;
        return true;
    }
    struct tm parts, zone = {0};
    const char *rest = NULL;
    for (size_t i = 0; !rest && i < GB_COUNT(formats); i++) {
        parts = (struct tm){0};
        rest = strptime(text, formats[i], &parts);
    }
    if (rest && *(rest = parse_fraction(rest, &milliseconds)))
        rest = strptime(rest, "%z", &zone);
    int day = parts.tm_mday;
    int64_t seconds = timegm(&parts); /* which moves a day that its month does not have */
    if (!rest || *rest || strspn(text, DIGITS) != 4 || parts.tm_mday != day)
        return false;
    *wall_ms = (seconds - zone.tm_gmtoff) * 1000 + milliseconds;
    return true;
}
