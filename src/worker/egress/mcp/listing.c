#include "worker/egress/mcp/listing.h"

#include "base/error.h"
#include "base/text.h"

#include <string.h>

#define DESCRIPTION_BYTES_MAX 4096
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-"

bool gb_is_mcp_tool_name(const char *name)
{
    size_t length = name ? strspn(name, NAME_CHARACTERS) : 0;
    return length > 0 && length <= GB_MCP_TOOL_NAME_MAX && !name[length];
}

const json_t *gb_mcp_listing_find(const json_t *tools, const char *name)
{
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (strcmp(json_string_value(json_object_get(json_array_get(tools, i), "name")), name) == 0)
            return json_array_get(tools, i);
    return NULL;
}

/* As much as the official clients check of a schema. */
static bool is_input_schema(const json_t *schema)
{
    const char *type = gb_json_string(json_object_get(schema, "type"));
    json_t *properties = json_object_get(schema, "properties");
    const json_t *required = json_object_get(schema, "required");
    const json_t *dialect = json_object_get(schema, "$schema");
    bool sound = type && strcmp(type, "object") == 0 &&
                 (!properties || json_is_object(properties)) &&
                 (!required || json_is_array(required)) && (!dialect || json_is_string(dialect));
    for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at))
        sound &= json_is_object(json_object_iter_value(at));
    for (size_t i = 0; i < json_array_size(required); i++)
        sound &= json_is_string(json_array_get(required, i));
    return sound;
}

static json_t *description_of(const json_t *tool)
{
    const char *text = gb_json_string(json_object_get(tool, "description"));
    size_t length = text ? strlen(text) : 0;
    if (length > DESCRIPTION_BYTES_MAX)
        length = gb_utf8_floor(text, length, DESCRIPTION_BYTES_MAX);
    return gb_json_text(text, length);
}

bool gb_mcp_listing_add(json_t *tools, const json_t *page, gb_error *err)
{
    const json_t *listed = json_object_get(page, "tools");
    if (!json_is_array(listed))
        return GB_FAIL(err, GB_FETCH_FAILED, "its answer to tools/list holds no tools");
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const json_t *tool = json_array_get(listed, i);
        const char *name = gb_json_string(json_object_get(tool, "name"));
        json_t *schema = json_object_get(tool, "inputSchema");
        if (!gb_is_mcp_tool_name(name) || !is_input_schema(schema) ||
            gb_mcp_listing_find(tools, name))
            continue;
        if (json_array_size(tools) == GB_MCP_TOOLS_MAX)
            return GB_FAIL(err, GB_FETCH_FAILED, "it lists more than %d tools", GB_MCP_TOOLS_MAX);
        json_array_append_new(tools, json_pack("{s:s, s:o, s:O}", "name", name, "description",
                                               description_of(tool), "inputSchema", schema));
    }
    return json_dumpb(tools, NULL, 0, JSON_COMPACT) <= GB_MCP_LISTING_BYTES_MAX ||
           GB_FAIL(err, GB_FETCH_FAILED, "its list of tools is over %d KiB",
                   GB_MCP_LISTING_BYTES_MAX / 1024);
}
