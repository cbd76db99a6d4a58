#include "manual/manual.h"

#include <string.h>

#define COLUMNS 78 /* after the comment's mark */

char *gb_manual_explain(const gb_key *key)
{
    GB_AUTO_BUFFER text = {0};
    gb_buffer_append_text(&text, key->help ? key->help : "");
    for (const char *const *choice = key->choices; choice && *choice; choice++)
        gb_buffer_printf(&text, "%s %s%s", choice == key->choices ? " One of:" : "", *choice,
                         choice[1] ? "," : ".");
    if (key->maximum) {
        GB_AUTO_FREE char *least = gb_key_format_bound(key, key->minimum);
        GB_AUTO_FREE char *most = gb_key_format_bound(key, key->maximum);
        gb_buffer_printf(&text, " From %s to %s.", least, most);
    }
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
