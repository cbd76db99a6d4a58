#include "builder/variables.h"

#include "base/text.h"
#include "builder/tree.h"
#include "ports/values.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

static void mention(const char *what, const char *subject, const char *reason)
{
    GB_AUTO_FREE char *shown = gb_printable(subject);
    fprintf(stderr, "Left out %s \"%.200s\", which %s.\n", what, shown, reason);
}

/* Why a name may not be set, or NULL. */
static const char *objection(const char *name)
{
    if (!gb_is_variable_name(name, strlen(name)))
        return "is not a variable's name";
    if (gb_is_credential_variable(name))
        return "is a credential's name (tier 0)";
    bool ours = gb_is_fixed_variable(name, strlen(name)) || gb_starts_with(name, "GLOVEBOX_") ||
                fnmatch("http*_proxy", name, FNM_CASEFOLD) == 0;
    return ours ? "the sandbox sets itself" : NULL;
}

/* Only directories of the image itself stay, so that no file a command wrote can shadow a program.
 * The mount points are empty, so a path through one leads nowhere. */
static void vet_path(const char *value, gb_strings *kept)
{
    GB_AUTO_FREE char *entries = gb_copy_string(value);
    GB_AUTO_BUFFER path = {0};
    for (char *rest = entries, *entry; (entry = strsep(&rest, ":"));) {
        GB_AUTO_FREE char *resolved = entry[0] == '/' ? gb_tree_resolve(entry) : NULL;
        bool is_usual = fnmatch("?(/usr|/usr/local)/?(s)bin", entry, FNM_EXTMATCH) == 0;
        if (resolved && !gb_tree_is_covered(resolved))
            gb_buffer_printf(&path, "%s%s", path.length ? ":" : "PATH=", entry);
        else if (!is_usual)
            mention("the PATH entry", entry, "is not a read-only directory of the image");
    }
    if (path.length)
        gb_strings_add(kept, path.data);
}

static bool is_set_later(const gb_strings *given, size_t index, size_t length)
{
    for (size_t i = index + 1; i < given->count; i++)
        if (strncmp(given->items[i], given->items[index], length + 1) == 0)
            return true;
    return false;
}

void gb_vet_variables(const gb_strings *given, gb_strings *kept)
{
    for (size_t i = 0; i < given->count; i++) {
        const char *entry = given->items[i];
        size_t length = strcspn(entry, "=");
        GB_AUTO_FREE char *name = gb_copy_bytes(entry, length);
        if (!entry[length] || is_set_later(given, i, length))
            continue;
        if (strcmp(name, "PATH") == 0)
            vet_path(entry + length + 1, kept);
        else if (objection(name))
            mention("the variable", name, objection(name));
        else
            gb_strings_add(kept, entry);
    }
}
