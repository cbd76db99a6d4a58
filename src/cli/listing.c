#include "cli/listing.h"

#include "base/error.h"
#include "base/strings.h"
#include "base/text.h"

#include <stdio.h>
#include <string.h>

#define PAGE_ITEMS 200

void gb_add_parameter(gb_buffer *target, const char *name, const char *value)
{
    if (!value)
        return;
    gb_buffer_printf(target, "&%s=", name);
    gb_append_url_encoded(target, value);
}

bool gb_fetch_pages(gb_client *client, const char *path, const char *parameters, const char *name,
                    size_t most, json_t **items, gb_error *err)
{
    json_auto_t *all = json_array();
    json_auto_t *cursor = NULL;
    do {
        GB_AUTO_BUFFER target = {0};
        gb_buffer_printf(&target, "%s?limit=%zu%s", path,
                         GB_MIN(most - json_array_size(all), PAGE_ITEMS),
                         parameters ? parameters : "");
        gb_add_parameter(&target, "cursor", gb_json_string(cursor));
        json_auto_t *page = NULL;
        if (!gb_client_get(client, target.data, &page, err))
            return false;
        if (json_array_extend(all, json_object_get(page, name)) != 0)
            return GB_FAIL(err, GB_INTERNAL, "the server's reply holds no list of %s", name);
        json_decref(cursor);
        cursor = json_incref(json_object_get(page, "next_cursor"));
    } while (gb_json_string(cursor) && json_array_size(all) < most);
    *items = GB_TAKE(all);
    return true;
}

char *gb_show_flag(json_t *value)
{
    return gb_copy_string(json_is_true(value) ? "yes" : "no");
}

char *gb_show_text(json_t *value)
{
    if (json_is_integer(value))
        return gb_format("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    const char *text = gb_json_string(value);
    return gb_printable(text && *text ? text : "-");
}

char *gb_show_second(json_t *value)
{
    GB_AUTO_FREE char *time = gb_show_text(value);
    return strchr(time, '.') ? gb_format("%.*sZ", (int)strcspn(time, "."), time) : GB_TAKE(time);
}

void gb_print_table(const gb_column *columns, size_t across, const json_t *rows)
{
    GB_AUTO_STRINGS cells = {0};
    GB_AUTO_FREE size_t *widths = gb_alloc(across * sizeof *widths);
    for (size_t row = 0; row <= json_array_size(rows); row++)
        for (size_t i = 0; i < across; i++) {
            json_t *value = json_object_get(json_array_get(rows, row - 1), columns[i].field);
            char *cell = row ? columns[i].show(value) : gb_copy_string(columns[i].heading);
            widths[i] = GB_MAX(widths[i], strlen(cell));
            gb_strings_adopt(&cells, cell);
        }
    for (size_t at = 0; at < cells.count; at += across) {
        for (size_t i = 0; i + 1 < across; i++)
            printf("%-*s  ", (int)widths[i], cells.items[at + i]);
        puts(cells.items[at + across - 1]);
    }
}

void gb_print_json(const json_t *value)
{
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, value);
    GB_AUTO_FREE char *shown = gb_printable_json(text.data);
    puts(shown);
}

void gb_print_listing(const char *name, json_t *rows)
{
    json_auto_t *listing = json_pack("{s:O}", name, rows);
    gb_print_json(listing);
}
