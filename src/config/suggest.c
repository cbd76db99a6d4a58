#include "config/suggest.h"

#include "base/spelling.h"

#include <ctype.h>
#include <string.h>

static const char *last_part(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* Every key, and every section above one. */
static void list_names(const gb_key *keys, size_t count, gb_strings *names)
{
    for (size_t i = 0; i < count; i++) {
        GB_AUTO_FREE char *name = gb_copy_string(keys[i].name);
        for (char *end = strchr(name, '\0'); end; end = strrchr(name, '.')) {
            *end = '\0';
            if (!gb_strings_contain(names, name))
                gb_strings_add(names, name);
        }
    }
}

/* Compares last parts, among the names that start with the first `shared` bytes of `name`. */
static const char *nearest(const gb_strings *names, const char *name, size_t shared)
{
    GB_AUTO_FREE const char **parts = gb_alloc((names->count + 1) * sizeof *parts);
    for (size_t i = 0, count = 0; i < names->count; i++)
        if (strncmp(names->items[i], name, shared) == 0)
            parts[count++] = last_part(names->items[i]);
    const char *part = gb_nearest_word(last_part(name), parts);
    for (size_t i = 0; i < names->count; i++)
        if (last_part(names->items[i]) == part)
            return names->items[i];
    return NULL;
}

char *gb_suggest_key(const gb_key *keys, size_t count, const char *name)
{
    GB_AUTO_FREE char *folded = gb_copy_string(name);
    for (char *at = folded; *at; at++)
        *at = (char)(*at == '-' || *at == ' ' ? '_' : tolower((unsigned char)*at));
    GB_AUTO_STRINGS names = {0};
    list_names(keys, count, &names);

    const char *meant = nearest(&names, folded, (size_t)(last_part(folded) - folded));
    if (!meant)
        meant = gb_nearest_word(folded, gb_strings_vector(&names));
    if (!meant)
        meant = nearest(&names, folded, 0);
    return meant ? gb_copy_string(meant) : NULL;
}
