/* An owned list of strings that always ends in NULL, as argv and environ do. All zero is empty. */
#ifndef GB_BASE_STRINGS_H
#define GB_BASE_STRINGS_H

#include "base/memory.h"

typedef struct gb_strings {
    char **items; /* NULL until something is added */
    size_t count;
} gb_strings;

#define GB_AUTO_STRINGS GB_CLEANUP(gb_strings_release) gb_strings

/* The first copies, the second takes ownership. */
void gb_strings_add(gb_strings *list, const char *text);
void gb_strings_adopt(gb_strings *list, char *text);

/* Never NULL, even for an empty list. */
const char *const *gb_strings_vector(const gb_strings *list);
bool gb_strings_contain(const gb_strings *list, const char *text);
void gb_strings_release(gb_strings *list);

#endif
