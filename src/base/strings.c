#include "base/strings.h"

#include <string.h>

void gb_strings_add(gb_strings *list, const char *text)
{
    gb_strings_adopt(list, gb_copy_string(text));
}

void gb_strings_adopt(gb_strings *list, char *text)
{
    bool is_power_of_two = (list->count & (list->count - 1)) == 0;
    if (is_power_of_two)
        list->items = gb_resize(list->items, 2 * list->count + 2, sizeof *list->items);
    list->items[list->count++] = text;
    list->items[list->count] = NULL;
}

const char *const *gb_strings_vector(const gb_strings *list)
{
    static const char *const empty[] = {NULL};
    return list->items ? (const char *const *)list->items : empty;
}

bool gb_strings_contain(const gb_strings *list, const char *text)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], text) == 0)
            return true;
    return false;
}

void gb_strings_release(gb_strings *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (gb_strings){0};
}
