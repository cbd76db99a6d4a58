#include "base/spelling.h"

#include "base/text.h"

#include <stdint.h>
#include <string.h>

#define WORD_MAX 63

/* Insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`. */
static size_t edits_between(const char *a, const char *b)
{
    size_t rows = strlen(a), columns = strlen(b);
    if (rows > WORD_MAX || columns > WORD_MAX)
        return SIZE_MAX;
    uint8_t edits[WORD_MAX + 1][WORD_MAX + 1];
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            int fewest = (int)(i + j);
            if (i > 0 && j > 0) {
                fewest = GB_MIN(edits[i - 1][j], edits[i][j - 1]) + 1;
                fewest = GB_MIN(fewest, edits[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                fewest = GB_MIN(fewest, edits[i - 2][j - 2] + 1);
            edits[i][j] = (uint8_t)fewest;
        }
    }
    return edits[rows][columns];
}

const char *gb_nearest_word(const char *word, const char *const *known)
{
    const char *nearest = NULL, *completion = NULL;
    size_t too_many = strlen(word) < 6 ? 2 : 3;
    for (; *known; known++) {
        size_t edits = edits_between(word, *known);
        if (edits < too_many) {
            too_many = edits;
            nearest = *known;
        }
        if (!completion && strlen(word) >= 3 && gb_starts_with(*known, word))
            completion = *known;
    }
    return nearest ? nearest : completion;
}
