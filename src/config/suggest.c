#include "config/suggest.h"

#include <ctype.h>
#include <string.h>

#define LENGTH_MAX 96
#define UNLIKE SIZE_MAX

static int fold(char letter)
{
    return letter == '-' || letter == ' ' ? '_' : tolower((unsigned char)letter);
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static size_t distance(const char *a, const char *b)
{
    size_t rows = strnlen(a, LENGTH_MAX), columns = strnlen(b, LENGTH_MAX);
    size_t cost[LENGTH_MAX + 1][LENGTH_MAX + 1];
    for (size_t i = 0; i <= rows; i++)
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t best = GB_MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = GB_MIN(best, cost[i - 1][j - 1] + (fold(a[i - 1]) != fold(b[j - 1])));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = GB_MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    return cost[rows][columns];
}

static const char *last_part(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* Lower is likelier. The last part counts most, and the section breaks ties. A part that is only
 * shortened, as "memory" is for "memory_bytes", counts as two slips. */
static size_t score(const char *name, const char *candidate)
{
    const char *given = last_part(name), *known = last_part(candidate);
    size_t slips = distance(given, known);
    if (strlen(given) >= 3 && strcasestr(known, given))
        slips = GB_MIN(slips, 2);
    else if (slips > GB_MAX(strlen(known) / 3, 1))
        return distance(name, candidate) <= 2 ? 0 : UNLIKE;
    GB_AUTO_FREE char *given_section = gb_copy_bytes(name, (size_t)(given - name));
    GB_AUTO_FREE char *known_section = gb_copy_bytes(candidate, (size_t)(known - candidate));
    size_t moves = distance(given_section, known_section);
    return (slips + (moves > 0 ? 2 : 0)) * LENGTH_MAX + moves;
}

char *gb_suggest_key(const gb_key *keys, size_t count, const char *name)
{
    char *best = NULL;
    size_t lowest = UNLIKE;
    for (size_t i = 0; i < count; i++) {
        GB_AUTO_FREE char *candidate = gb_copy_string(keys[i].name);
        for (char *end = strchr(candidate, '\0'); end; end = strrchr(candidate, '.')) {
            *end = '\0';
            size_t likeness = score(name, candidate);
            if (likeness < lowest) {
                lowest = likeness;
                free(best);
                best = gb_copy_string(candidate);
            }
        }
    }
    return best;
}
