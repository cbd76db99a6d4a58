#include "manual/manual.h"

#include <string.h>

static const char opening[] =
    "# Configuration keys\n"
    "\n"
    "This page lists every key of `glovebox.yaml`. All of them are optional. A dot in a key's name "
    "stands for nesting, and\n"
    "you can write a key either way:\n"
    "\n"
    "```yaml\n"
    "sandbox:\n"
    "  image: data\n"
    "runs.lease_seconds: 600\n"
    "```\n"
    "\n"
    "[Configuration](configuration.md) says how the file is read and checked, and "
    "[Concepts](concepts.md) explains the words\n"
    "that are used here.\n"
    "\n"
    "<!-- Written from the tables in src/config/sections. Change those, build, and run:\n"
    "     build/glovebox-manual --keys >docs/configuration-keys.md -->\n";

/* A key's group is its name up to the first dot. The keys with no dot share a group of length 0. */
static size_t group_length(const gb_key *key)
{
    size_t length = strcspn(key->name, ".");
    return key->name[length] ? length : 0;
}

static bool same_group(const gb_key *a, const gb_key *b)
{
    return group_length(a) == group_length(b) && strncmp(a->name, b->name, group_length(a)) == 0;
}

static void put_row(gb_buffer *page, const gb_key *key)
{
    GB_AUTO_FREE char *explanation = gb_manual_explain(key);
    gb_buffer_printf(page, "| `%s` | ", key->name);
    if (key->initial)
        gb_buffer_printf(page, "`%s` ", key->initial);
    gb_buffer_append_text(page, "| ");
    for (const char *at = explanation; *at; at++)
        gb_buffer_printf(page, "%s%c", strchr("\\|*<`", *at) ? "\\" : "", *at);
    gb_buffer_append_text(page, " |\n");
}

static void put_group(gb_buffer *page, const gb_key *first, const gb_key *end)
{
    if (group_length(first))
        gb_buffer_printf(page, "\n## `%.*s`\n", (int)group_length(first), first->name);
    else
        gb_buffer_append_text(page, "\n## The server\n");
    gb_buffer_append_text(page, "\n| Key | Default | Meaning |\n| --- | --- | --- |\n");
    for (const gb_key *key = first; key < end; key++)
        if (same_group(key, first))
            put_row(page, key);
}

void gb_manual_key_page(gb_buffer *page, const gb_key *keys, size_t count)
{
    gb_buffer_append_text(page, opening);
    for (const gb_key *key = keys; key < keys + count; key++) {
        const gb_key *first = keys;
        while (!same_group(first, key))
            first++;
        if (first == key)
            put_group(page, first, keys + count);
    }
}
