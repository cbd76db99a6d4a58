#include "manual/manual.h"

#include "base/text.h"
#include "ports/values.h"

#include <string.h>

#define COLUMNS 78 /* after the comment's mark */

static void append_range(gb_buffer *text, const gb_key *key, uint64_t minimum, uint64_t maximum)
{
    GB_AUTO_FREE char *least = gb_key_format_bound(key, minimum);
    GB_AUTO_FREE char *most = gb_key_format_bound(key, maximum);
    gb_buffer_printf(text, " From %s to %s.", least, most);
}

/* The range of a limit or a ceiling is the port's, and is not in the table of keys. */
static const gb_limit_field *limit_of(const gb_key *key)
{
    if (gb_starts_with(key->name, "sandbox.limits.") ||
        gb_starts_with(key->name, "sandbox.ceilings."))
        for (size_t i = 0; i < GB_LIMIT_COUNT; i++)
            if (gb_ends_with(key->name, gb_limit_fields[i].name))
                return &gb_limit_fields[i];
    return NULL;
}

char *gb_manual_explain(const gb_key *key)
{
    GB_AUTO_BUFFER text = {0};
    gb_buffer_append_text(&text, key->help ? key->help : "");
    for (const char *const *choice = key->choices; choice && *choice; choice++)
        gb_buffer_printf(&text, "%s %s%s", choice == key->choices ? " One of:" : "", *choice,
                         choice[1] ? "," : ".");
    const gb_limit_field *limit = limit_of(key);
    if (limit)
        append_range(&text, key, limit->minimum, limit->maximum);
    else if (key->maximum)
        append_range(&text, key, key->minimum, key->maximum);
    return gb_buffer_take(&text);
}

static void comment(gb_buffer *file, const char *text)
{
    while (*text) {
        size_t length = strlen(text);
        const char *space = length > COLUMNS ? memrchr(text, ' ', COLUMNS + 1) : NULL;
        if (space)
            length = (size_t)(space - text);
        gb_buffer_printf(file, "# %.*s\n", (int)length, text);
        text += length + (space ? 1 : 0);
    }
}

void gb_manual_configuration(gb_buffer *file, const gb_key *keys, size_t count)
{
    gb_buffer_append_text(file, "\n");
    comment(file, "Every key is shown with its default, if it has one. To set a key, remove the "
                  "mark before it. Then run `glovebox config check " GB_DEFAULT_CONFIG "` and "
                  "`systemctl restart glovebox`. Keep the files that hold the worker's secrets in "
                  "/etc/glovebox/secrets, which the executor's unit cannot see.");
    for (const gb_key *key = keys; key < keys + count; key++) {
        GB_AUTO_FREE char *explanation = gb_manual_explain(key);
        gb_buffer_append_text(file, "\n");
        comment(file, explanation);
        gb_buffer_printf(file, "#%s:%s%s\n", key->name, key->initial ? " " : "",
                         key->initial ? key->initial : "");
    }
}
