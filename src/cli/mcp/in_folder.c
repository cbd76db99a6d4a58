#include "cli/mcp/in_folder.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/inputs.h"
#include "cli/runs.h"
#include "mcp/fold.h"
#include "mcp/messages.h"
#include "ports/values.h"

#include <string.h>

#define LISTING_WEIGHT (28 * 1024)
#define IN_FOLDER "in the user's folder"

typedef struct call {
    gb_shared_folder *folder;
    gb_client *client;
    const char *run_id;
    const json_t *arguments;
    json_int_t files, bytes, skipped;
} call;

/* The schemas are JSON, less what every tool has. `arguments` and `result` are their properties. */
struct gb_folder_tool {
    const char *name, *title, *description;
    const char *arguments, *required, *result;
    const char *signature;
    bool reads_only;
    bool (*run)(call *c, json_t **value, gb_error *err);
};

/* A person may well give a model the path by which they know a file. For free(). */
static bool read_source(const call *c, char **path, gb_error *err)
{
    const char *given = json_string_value(json_object_get(c->arguments, "path"));
    GB_AUTO_FREE char *plain = gb_unescape_name(given && *given ? given : ".");
    return gb_shared_folder_relative(c->folder, plain, path, err);
}

/* For free(). */
static char *read_destination(const call *c, const char *source)
{
    const char *given = json_string_value(json_object_get(c->arguments, "destination"));
    return given && *given ? gb_unescape_name(gb_mcp_shorten_path(given)) : gb_copy_string(source);
}

static bool list_files(call *c, json_t **value, gb_error *err)
{
    GB_AUTO_FREE char *path = NULL;
    if (!read_source(c, &path, err))
        return false;
    bool recursive = json_is_true(json_object_get(c->arguments, "recursive"));
    json_auto_t *listing = NULL;
    if (!gb_shared_folder_list(c->folder, path, recursive, &listing, err))
        return GB_WRAP(err, IN_FOLDER);
    *value = json_pack("{s:O}", "truncated", json_object_get(listing, "truncated"));
    gb_fold_listing(*value, "entries", "truncated", json_object_get(listing, "entries"),
                    LISTING_WEIGHT);
    return true;
}

/* For a `file` of -1, it makes a directory. */
static bool put(call *c, int file, const char *destination, gb_error *err)
{
    uint64_t size;
    if (!gb_upload(c->client, c->run_id, destination, file, &size, err))
        return false;
    c->files += file >= 0;
    c->bytes += (json_int_t)size;
    return true;
}

static bool copy_file(call *c, const char *path, const char *destination, gb_error *err)
{
    GB_AUTO_CLOSE int file = -1;
    return (gb_shared_folder_read(c->folder, path, &file, err) || GB_WRAP(err, IN_FOLDER)) &&
           put(c, file, destination, err);
}

static bool is_root(const char *path)
{
    return !*path || strcmp(path, ".") == 0;
}

static bool copy_entry(call *c, const char *kind, const char *path, const char *destination,
                       gb_error *err)
{
    if (strcmp(kind, gb_entry_kind_name(GB_ENTRY_DIRECTORY)) == 0)
        return put(c, -1, destination, err);
    if (strcmp(kind, gb_entry_kind_name(GB_ENTRY_FILE)) == 0)
        return copy_file(c, path, destination, err);
    GB_AUTO_CLOSE int linked = -1;
    if (gb_shared_folder_read(c->folder, path, &linked, err))
        return put(c, linked, destination, err);
    c->skipped++;
    return true;
}

static bool copy_directory(call *c, const char *path, const char *destination, gb_error *err)
{
    json_auto_t *listing = NULL;
    if (!gb_shared_folder_list(c->folder, path, true, &listing, err))
        return GB_WRAP(err, IN_FOLDER);
    if (json_is_true(json_object_get(listing, "truncated")))
        return GB_FAIL(err, GB_TOO_LARGE,
                       "the directory holds more than %d entries: copy a part of it",
                       GB_FOLDER_ENTRIES_MAX);
    if (!is_root(destination) && !put(c, -1, destination, err))
        return false;
    const json_t *entries = json_object_get(listing, "entries");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        GB_AUTO_FREE char *source =
            gb_unescape_name(gb_json_string(json_object_get(entry, "path")));
        const char *inner = source + (is_root(path) ? 0 : strlen(path) + 1);
        GB_AUTO_FREE char *place =
            is_root(destination) ? gb_copy_string(inner) : gb_format("%s/%s", destination, inner);
        if (!copy_entry(c, gb_json_string(json_object_get(entry, "kind")), source, place, err))
            return false;
    }
    return true;
}

/* Resumes a suspended run, as the server's own tools do. */
static bool ready_run(const call *c, bool *fresh, gb_error *err)
{
    GB_AUTO_FREE char *target = gb_format("/v1/runs/%s", c->run_id);
    json_auto_t *run = NULL;
    if (!gb_client_get(c->client, target, &run, err))
        return false;
    *fresh = !json_is_true(json_object_get(run, "has_sandbox")) &&
             !gb_json_string(json_object_get(run, "snapshot_id"));
    const char *state = gb_json_string(json_object_get(run, "state"));
    return !state || strcmp(state, "suspended") != 0 ||
           gb_client_act_on_run(c->client, c->run_id, "resume", err);
}

static bool copy_in(call *c, json_t **value, gb_error *err)
{
    GB_AUTO_FREE char *path = NULL;
    if (!read_source(c, &path, err))
        return false;
    GB_AUTO_FREE char *destination = read_destination(c, path);
    char source[GB_PATH_SIZE];
    bool fresh, is_directory;
    if (!gb_shared_folder_resolve(c->folder, path, source, &is_directory, err))
        return GB_WRAP(err, IN_FOLDER);
    if (!gb_path_check(destination, strlen(destination), err))
        return GB_WRAP(err, "destination");
    GB_AUTO_FREE char *place = is_root(destination) && !is_directory
                                   ? gb_copy_string(basename(path))
                                   : GB_TAKE(destination);
    if (!ready_run(c, &fresh, err) ||
        !(is_directory ? copy_directory : copy_file)(c, source, place, err))
        return false;
    *value =
        json_pack("{s:o, s:I, s:I, s:I, s:b}", "path", gb_json_name(place), "file_count", c->files,
                  "byte_count", c->bytes, "skipped_count", c->skipped, "workspace_fresh", fresh);
    return true;
}

// clang-format off
#define MEMBER(name, type, about) "\"" name "\": {\"type\": \"" type "\", \"description\": \"" about "\"}"

static const gb_folder_tool tools[] = {
    {
        "folder_list_files", "List the user's files",
        "Lists the folder shared from the user's computer. Code cannot see it: "
        "bring files into the workspace with folder_copy_in.",
        "{" MEMBER("path", "string", "Relative to the folder, the default.") ","
            MEMBER("recursive", "boolean", "At any depth.") "}",
        "[]",
        "{" MEMBER("entries", "array", "Each has a path, a kind and a byte_count.") ","
            MEMBER("truncated", "boolean", "There are more entries.") "}",
        "{path?: string, recursive?: boolean, run_id?: string}",
        .reads_only = true, .run = list_files,
    },
    {
        "folder_copy_in", "Copy in the user's files",
        "Copies a file or a directory from the user's folder into the workspace, replacing "
        "files there. The user's own files never change.",
        "{" MEMBER("path", "string", "Relative to the folder, or . for all of it.") ","
            MEMBER("destination", "string", "Relative to /workspace; by default the same path.") "}",
        "[\"path\"]",
        "{" MEMBER("path", "string", "Of the copy, relative to /workspace.") ","
            MEMBER("file_count", "integer", "The files copied.") ","
            MEMBER("byte_count", "integer", "Their size.") ","
            MEMBER("skipped_count", "integer", "Special files, and links to no file in the folder.") "}",
        "{path: string, destination?: string, run_id?: string}",
        .run = copy_in,
    },
};
// clang-format on

const gb_folder_tool *gb_folder_tool_find(const char *name)
{
    for (size_t i = 0; i < GB_COUNT(tools); i++)
        if (strcmp(tools[i].name, name) == 0)
            return &tools[i];
    return NULL;
}

static json_t *input_schema(const gb_folder_tool *tool)
{
    json_t *properties = json_loads(tool->arguments, 0, NULL);
    json_object_set_new(properties, "run_id", gb_mcp_run_argument(true));
    return json_pack("{s:s, s:o, s:o, s:b}", "type", "object", "properties", properties, "required",
                     json_loads(tool->required, 0, NULL), "additionalProperties", false);
}

static json_t *output_schema(const gb_folder_tool *tool)
{
    json_t *properties = json_loads(tool->result, 0, NULL);
    json_t *schema = json_pack("{s:s, s:o}", "type", "object", "properties", properties);
    json_object_set_new(properties, "trust", json_pack("{s:s}", "type", "string"));
    if (json_object_get(properties, "entries"))
        json_object_set_new(properties, "folded", gb_folded_schema());
    gb_mcp_add_run_members(schema);
    return schema;
}

static json_t *description_of(const gb_folder_tool *tool, const gb_shared_folder *folder)
{
    GB_AUTO_FREE char *shown = gb_escape_name(gb_shared_folder_path(folder));
    return tool->reads_only ? json_sprintf("%s It is %s.", tool->description, shown)
                            : json_string(tool->description);
}

void gb_folder_tools_list(const gb_shared_folder *folder, json_t *list)
{
    // clang-format off
    for (const gb_folder_tool *tool = tools; tool < tools + GB_COUNT(tools); tool++)
        json_array_append_new(list, json_pack("{s:s, s:s, s:o, s:o, s:o, s:{s:b, s:b, s:b, s:b}}",
            "name", tool->name,
            "title", tool->title,
            "description", description_of(tool, folder),
            "inputSchema", input_schema(tool),
            "outputSchema", output_schema(tool),
            "annotations",
                "readOnlyHint", tool->reads_only,
                "destructiveHint", !tool->reads_only,
                "idempotentHint", true,
                "openWorldHint", false));
    // clang-format on
}

static bool is_valid(const gb_folder_tool *tool, json_t *arguments)
{
    json_auto_t *schema = input_schema(tool);
    for (void *at = json_object_iter(arguments); at; at = json_object_iter_next(arguments, at)) {
        const json_t *value = json_object_iter_value(at);
        const json_t *shape =
            json_object_get(json_object_get(schema, "properties"), json_object_iter_key(at));
        const char *type = gb_json_string(json_object_get(shape, "type"));
        if (!type || !(json_is_null(value) ||
                       (strcmp(type, "boolean") == 0 ? json_is_boolean(value)
                                                     : gb_json_string(value) != NULL)))
            return false;
    }
    const json_t *required = json_object_get(schema, "required");
    for (size_t i = 0; i < json_array_size(required); i++)
        if (!gb_json_string(
                json_object_get(arguments, gb_json_string(json_array_get(required, i)))))
            return false;
    return true;
}

bool gb_folder_tool_call(const gb_folder_tool *tool, gb_shared_folder *folder, gb_client *client,
                         const char *run_id, json_t *arguments, json_t **value, gb_error *err)
{
    if (!is_valid(tool, arguments))
        return GB_FAIL(err, GB_TOOL_VALIDATION, "the arguments must be %s", tool->signature);
    if (!tool->run(&(call){folder, client, run_id, .arguments = arguments}, value, err))
        return false;
    json_object_update_new(
        *value, json_pack("{s:s, s:s}", "trust", "EXTERNAL_UNTRUSTED", "run_id", run_id));
    return true;
}
