#include "cli/usage.h"

#include "base/text.h"
#include "base/units.h"
#include "cli/listing.h"

#include <string.h>

#define SHORT_ID 8

bool gb_fetch_usage(gb_client *client, const char *tenant, size_t most, json_t **reply,
                    gb_error *err)
{
    GB_AUTO_BUFFER target = {0};
    gb_buffer_printf(&target, "/v1/usage?limit=%zu", most);
    gb_add_parameter(&target, "tenant", tenant);
    return gb_client_get(client, target.data, reply, err);
}

char *gb_show_cpu(json_t *millicores)
{
    return json_is_integer(millicores) ? gb_format("%.0f%%", json_number_value(millicores) / 10)
                                       : gb_copy_string("-");
}

char *gb_show_bytes(json_t *bytes)
{
    return json_is_integer(bytes) ? gb_round_bytes(json_integer_value(bytes)) : gb_copy_string("-");
}

char *gb_show_short_id(json_t *id)
{
    const char *text = gb_json_string(id);
    return text && strlen(text) > SHORT_ID ? gb_printable(text + strlen(text) - SHORT_ID)
                                           : gb_show_text(id);
}

char *gb_show_line(json_t *text)
{
    GB_AUTO_FREE char *words = gb_copy_string(gb_json_string(text) ? gb_json_string(text) : "");
    GB_AUTO_BUFFER line = {0};
    for (char *rest = words, *word; (word = strsep(&rest, " \t\n"));)
        if (*word)
            gb_buffer_printf(&line, "%s%s", line.length ? " " : "", word);
    return gb_printable(line.length ? line.data : "-");
}
