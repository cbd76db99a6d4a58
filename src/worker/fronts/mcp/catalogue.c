#include "worker/fronts/mcp/catalogue.h"

#include "base/text.h"
#include "mcp/fold.h"
#include "worker/fronts/mcp/remote.h"
#include "worker/tools/wording.h"

#include <ctype.h>
#include <string.h>

#define COMMAND_TOOL "sandbox.run_command"
#define CODE_TOOL "sandbox.run_code"
#define FETCH_TOOL "http.fetch"
#define HOST_LIST_BYTES 120
#define ANY_GRANT (GB_GRANT_NETWORK | GB_GRANT_PACKAGES)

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

static bool is_tool(const gb_tool *tool, const char *name)
{
    return strcmp(tool->name, name) == 0;
}

static bool runs_code(const gb_tool *tool)
{
    return strcmp(tool->side_effect, "CODE_EXECUTION") == 0;
}

static json_t *properties_of(const gb_tool *tool, json_t **schema)
{
    *schema = gb_schema_of_object(tool->arguments, true);
    json_t *properties = json_object_get(*schema, "properties");
    json_object_del(properties, "stdin_stream"); /* needs a second request, outside MCP */
    return properties;
}

/* A model reads every schema in each of its turns, and an error names any bound that it crosses. */
// NOLINTNEXTLINE(misc-no-recursion): the depth is that of the tools' tables
static void drop_bounds(json_t *shape)
{
    static const char *const bounds[] = {"minimum",  "maximum",  "minLength",    "maxLength",
                                         "minItems", "maxItems", "maxProperties"};
    for (size_t i = 0; i < GB_COUNT(bounds); i++)
        json_object_del(shape, bounds[i]);
    json_t *properties = json_object_get(shape, "properties");
    for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at))
        drop_bounds(json_object_iter_value(at));
    if (json_object_get(shape, "items"))
        drop_bounds(json_object_get(shape, "items"));
    if (json_is_object(json_object_get(shape, "additionalProperties")))
        drop_bounds(json_object_get(shape, "additionalProperties"));
}

static void replace_text(gb_buffer *text, const char *with)
{
    gb_buffer_release(text);
    gb_buffer_append_text(text, with);
}

static bool tell_hosts(const gb_mcp_profile *profile, unsigned grant, const char *opening,
                       gb_buffer *text)
{
    replace_text(text, opening);
    return gb_mcp_tell_hosts(profile, grant, HOST_LIST_BYTES, text);
}

/* Puts what depends on the run in an argument's description. False if the run cannot use it. */
static bool tell_argument(const gb_mcp_profile *profile, const char *name, gb_buffer *text)
{
    if (strcmp(name, "url") == 0)
        return tell_hosts(profile, GB_GRANT_NETWORK, "Only on", text);
    if (strcmp(name, "network") == 0)
        return tell_hosts(profile, GB_GRANT_NETWORK, "Lets this call reach", text);
    if (strcmp(name, "install_packages") == 0)
        return tell_hosts(profile, GB_GRANT_PACKAGES, "Lets it install from", text);
    if (strcmp(name, "credential") == 0)
        return gb_mcp_tell_credentials(profile, false, text);
    if (strcmp(name, "credentials") == 0)
        return gb_mcp_can_reach(profile, ANY_GRANT) && gb_mcp_tell_credentials(profile, true, text);
    if (strcmp(name, "approval_id") == 0)
        return gb_mcp_needs_approval(profile, ANY_GRANT);
    if (strcmp(name, "working_directory") == 0)
        replace_text(text, profile->root ? "Absolute, or relative to /workspace."
                                         : "Relative to /workspace, which is the default.");
    return strcmp(name, "user") != 0 || profile->root;
}

/* Several tools share arguments with commands, and only the tool for commands explains those. */
static bool is_explained_elsewhere(const gb_tool *tool, const gb_field *field)
{
    const gb_tool *first = gb_mcp_find_tool("sandbox_run_command");
    if (tool == first || !field->about)
        return false;
    for (const gb_field *other = first->arguments; other->name; other++)
        if (strcmp(other->name, field->name) == 0)
            return other->about && strcmp(other->about, field->about) == 0;
    return false;
}

static json_t *input_schema(const gb_tool *tool, const gb_mcp_profile *profile)
{
    json_t *schema, *properties = properties_of(tool, &schema);
    drop_bounds(schema);
    for (const gb_field *field = tool->arguments; field->name; field++) {
        json_t *shape = json_object_get(properties, field->name);
        GB_AUTO_BUFFER text = {0};
        gb_buffer_append_text(&text, field->about ? field->about : "");
        bool usable = tell_argument(profile, field->name, &text);
        if (!usable && profile->request->options.brief)
            json_object_del(properties, field->name);
        else if (!usable)
            json_object_set_new(shape, "description", json_string("Not available."));
        else if (is_explained_elsewhere(tool, field))
            json_object_del(shape, "description");
        else if (text.length)
            json_object_set_new(shape, "description", json_string(text.data));
    }
    if (profile->request->options.brief && json_object_get(properties, "on_output_limit")) {
        json_object_del(properties, "on_output_limit");
        json_object_del(properties, "maximum_output_bytes");
    }
    json_object_set_new(properties, "run_id",
                        gb_mcp_run_argument(gb_mcp_has_own_run(profile->request)));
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
    json_auto_t *schema = NULL;
    const json_t *properties = properties_of(tool, &schema);
    GB_AUTO_BUFFER text = {0};
    gb_buffer_append_text(&text, "{");
    for (const gb_field *field = tool->arguments; field->name; field++) {
        const json_t *shape = json_object_get(properties, field->name);
        const char *element = gb_member_text(json_object_get(shape, "items"), "type");
        const char *type = element ? element : gb_member_text(shape, "type");
        if (type)
            gb_buffer_printf(&text, "%s%s: %s%s, ", field->name, field->optional ? "?" : "", type,
                             element ? "[]" : "");
    }
    gb_buffer_append_text(&text, "run_id?: string}");
    return json_string(text.data);
}

static json_t *description_of(const gb_tool *tool, const gb_mcp_profile *profile)
{
    const char *lifetime = strstr(tool->description, GB_ABOUT_LIFETIME);
    GB_AUTO_BUFFER text = {0};
    gb_buffer_append(&text, tool->description,
                     lifetime ? (size_t)(lifetime - tool->description) : strlen(tool->description));
    if (lifetime)
        gb_mcp_tell_lifetime(profile, &text);
    if (is_tool(tool, COMMAND_TOOL) || is_tool(tool, CODE_TOOL))
        gb_mcp_tell_image(profile, &text);
    if (is_tool(tool, CODE_TOOL))
        gb_buffer_append_text(&text, " Other arguments are as for " COMMAND_TOOL ".");
    if (is_tool(tool, "workspace.read_text"))
        gb_buffer_append_text(&text, " It shows you a PNG or a JPEG as an image.");
    if (strstr(tool->description, FETCH_TOOL) && !gb_mcp_can_reach(profile, GB_GRANT_NETWORK))
        gb_buffer_append_text(&text, " This server allows no fetches.");
    gb_mcp_rename_tools(text.data);
    return json_string(text.data);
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

static json_t *describe_tool(const gb_tool *tool, const gb_mcp_profile *profile)
{
    bool reads = strcmp(tool->idempotency, "READ_ONLY") == 0;
    GB_AUTO_FREE char *name = renamed(tool->name);
    // clang-format off
    return json_pack("{s:s, s:o, s:o, s:o, s:o, s:{s:b, s:b, s:b, s:b}}",
        "name", name,
        "title", title_of(tool->name),
        "description", description_of(tool, profile),
        "inputSchema", input_schema(tool, profile),
        "outputSchema", output_schema(tool),
        "annotations",
            "readOnlyHint", reads,
            "destructiveHint", !reads && strcmp(tool->side_effect, "ARTIFACT_WRITE") != 0,
            "idempotentHint", strcmp(tool->idempotency, "NON_IDEMPOTENT") != 0,
            "openWorldHint", runs_code(tool) || gb_ends_with(tool->side_effect, "NETWORK"));
    // clang-format on
}

static bool is_allowed(const gb_tool *tool, const gb_mcp_profile *profile)
{
    gb_error lacking;
    return gb_principal_require(profile->request->caller.principal, tool->scope, &lacking) &&
           (!is_tool(tool, FETCH_TOOL) || gb_mcp_can_reach(profile, GB_GRANT_NETWORK));
}

json_t *gb_mcp_list_tools(const gb_mcp_request *request)
{
    json_auto_t *tools = json_array();
    GB_AUTO_PROFILE profile = gb_mcp_profile_of(request);
    for (size_t i = 0; gb_tools[i]; i++)
        if (is_allowed(gb_tools[i], &profile))
            json_array_append_new(tools, describe_tool(gb_tools[i], &profile));
    gb_error err;
    if (!gb_mcp_list_remote_tools(&profile, tools, &err))
        return gb_rpc_error(request->message.id, GB_RPC_INTERNAL_ERROR, "%s", err.message);
    return gb_rpc_result(request->message.id, json_pack("{s:O, s:{s:s}}", "tools", tools, "_meta",
                                                        GB_MCP_IMAGE_KEY, profile.image));
}
