#include "worker/fronts/mcp/catalogue.h"

#include "base/text.h"
#include "mcp/fold.h"
#include "worker/egress/boundary.h"

#include <ctype.h>
#include <string.h>

#define BASE_CONTENTS "Debian with bash, coreutils, tar, git, curl, and Python 3 with pip and venv"

/* What `glovebox image build` puts in the images of these names. */
static const struct {
    const char *name, *contents;
} images[] = {
    {"base", BASE_CONTENTS},
    {"data", BASE_CONTENTS ", pandas, openpyxl and matplotlib"},
};

void gb_mcp_rename_tools(char *text)
{
    for (bool in_code = false; *text; text++) {
        in_code ^= *text == '`';
        for (size_t i = 0; gb_tools[i] && !in_code; i++)
            if (gb_starts_with(text, gb_tools[i]->name))
                text[strcspn(text, ".")] = '_';
    }
}

/* For free(). */
static char *renamed(const char *text)
{
    char *copy = gb_copy_string(text);
    gb_mcp_rename_tools(copy);
    return copy;
}

const gb_tool *gb_mcp_find_tool(const char *name)
{
    for (size_t i = 0; gb_tools[i]; i++) {
        GB_AUTO_FREE char *known = renamed(gb_tools[i]->name);
        if (strcmp(known, name) == 0)
            return gb_tools[i];
    }
    return NULL;
}

static json_t *input_schema(const gb_tool *tool)
{
    json_t *schema = gb_schema_of_object(tool->arguments, true);
    json_t *properties = json_object_get(schema, "properties");
    json_object_del(properties, "stdin_stream"); /* needs a second request, outside MCP */
    json_object_set_new(properties, "run_id",
                        gb_mcp_run_argument("Without it, the call starts a new run."));
    return schema;
}

static json_t *output_schema(const gb_tool *tool)
{
    json_t *schema = gb_schema_of_object(tool->result, false);
    json_t *properties = json_object_get(schema, "properties");
    gb_mcp_add_run_members(schema);
    if (json_object_get(properties, "files_changed") || json_object_get(properties, "entries"))
        json_object_set_new(properties, "folded", gb_folded_schema());
    return schema;
}

json_t *gb_mcp_signature(const gb_tool *tool)
{
    json_auto_t *schema = input_schema(tool);
    GB_AUTO_BUFFER text = {0};
    gb_buffer_append_text(&text, "{");
    for (const gb_field *field = tool->arguments; field->name; field++) {
        const json_t *shape = json_object_get(json_object_get(schema, "properties"), field->name);
        const char *element = gb_member_text(json_object_get(shape, "items"), "type");
        const char *type = element ? element : gb_member_text(shape, "type");
        if (type)
            gb_buffer_printf(&text, "%s%s: %s%s, ", field->name, field->optional ? "?" : "", type,
                             element ? "[]" : "");
    }
    gb_buffer_append_text(&text, "run_id?: string}");
    return json_string(text.data);
}

static void describe_image(gb_buffer *text, const char *image)
{
    for (size_t i = 0; i < GB_COUNT(images); i++)
        if (strcmp(images[i].name, image) == 0) {
            gb_buffer_printf(text, " The sandbox has %s. Commands do not run as root.",
                             images[i].contents);
            return;
        }
    gb_buffer_printf(text,
                     " The sandbox has the operator's image \"%s\": look in /usr/bin and "
                     "/usr/local/bin for its programs, and in /.glovebox/manifest for any "
                     "description. Commands do not run as root.",
                     image);
}

/* "Run command" for sandbox.run_command, and "Export artifact" for artifact.export. */
static json_t *title_of(const char *name)
{
    int family = (int)strcspn(name, ".");
    const char *action = name + family + 1;
    GB_AUTO_FREE char *title =
        strchr(action, '_') ? gb_copy_string(action) : gb_format("%s %.*s", action, family, name);
    for (char *at = title; (at = strchr(at, '_'));)
        *at = ' ';
    *title = (char)toupper(*title);
    return json_string(title);
}

static json_t *describe_tool(const gb_tool *tool, const char *image)
{
    bool runs_code = strcmp(tool->side_effect, "CODE_EXECUTION") == 0;
    bool reads = strcmp(tool->idempotency, "READ_ONLY") == 0;
    GB_AUTO_FREE char *name = renamed(tool->name);
    GB_AUTO_BUFFER description = {0};
    gb_buffer_append_text(&description, tool->description);
    gb_mcp_rename_tools(description.data);
    if (runs_code)
        describe_image(&description, image);
    // clang-format off
    return json_pack("{s:s, s:o, s:s, s:o, s:o, s:{s:b, s:b, s:b, s:b}}",
        "name", name,
        "title", title_of(tool->name),
        "description", description.data,
        "inputSchema", input_schema(tool),
        "outputSchema", output_schema(tool),
        "annotations",
            "readOnlyHint", reads,
            "destructiveHint", !reads && strcmp(tool->side_effect, "ARTIFACT_WRITE") != 0,
            "idempotentHint", strcmp(tool->idempotency, "NON_IDEMPOTENT") != 0,
            "openWorldHint", runs_code || gb_ends_with(tool->side_effect, "NETWORK"));
    // clang-format on
}

json_t *gb_mcp_list_tools(const gb_mcp_request *request)
{
    json_t *tools = json_array();
    GB_AUTO_TENANT_SETTINGS tenant =
        gb_boundary_tenant(request->worker->boundary, request->caller.principal->tenant_id);
    const char *image = request->image ? request->image : tenant.image;
    gb_error lacking;
    for (size_t i = 0; gb_tools[i]; i++)
        if (gb_principal_require(request->caller.principal, gb_tools[i]->scope, &lacking))
            json_array_append_new(tools, describe_tool(gb_tools[i], image));
    return gb_rpc_result(request->message.id, json_pack("{s:o}", "tools", tools));
}
