#include "cli/mcp/in_folder.h"

#include "base/error.h"
#include "base/text.h"
#include "cli/runs.h"
#include "mcp/fold.h"
#include "mcp/messages.h"
#include "ports/values.h"

#include <string.h>
#include <sys/stat.h>

#define ENTRIES_MAX 10000
#define LISTING_WEIGHT (28 * 1024)
#define IN_FOLDER "in the user's folder"

typedef struct call {
    gb_workspace *folder;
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

/* For free(). */
static char *path_argument(const call *c, const char *name, const char *otherwise)
{
    const char *given = json_string_value(json_object_get(c->arguments, name));
    return given ? gb_unescape_name(given) : gb_copy_string(otherwise);
}

static bool list_files(call *c, json_t **value, gb_error *err)
{
    GB_AUTO_FREE char *path = path_argument(c, "path", ".");
    GB_AUTO(gb_listing) *listing = NULL;
    if (!gb_workspace_list(c->folder, path,
                           json_is_true(json_object_get(c->arguments, "recursive")), ENTRIES_MAX,
                           &listing, err))
        return GB_WRAP(err, IN_FOLDER);
    json_auto_t *entries = json_array();
    for (const gb_entry *entry = listing->entries; json_array_size(entries) < listing->count;
         entry++)
        json_array_append_new(entries,
                              json_pack("{s:o, s:s, s:I}", "path", gb_json_name(entry->path),
                                        "kind", gb_entry_kind_name(entry->kind), "byte_count",
                                        (json_int_t)entry->size_bytes));
    *value = json_pack("{s:b}", "truncated", listing->truncated);
    gb_fold_listing(*value, "entries", "truncated", entries, LISTING_WEIGHT);
    return true;
}

static bool produce(void *reader, void *data, size_t capacity, size_t *size, gb_error *err)
{
    *size = 0;
    return !reader || gb_file_reader_read(reader, data, capacity, size, err);
}

/* Without a reader, it makes a directory. */
static bool put(call *c, gb_file_reader *reader, const char *destination, gb_error *err)
{
    const gb_file_info *info = reader ? gb_file_reader_info(reader) : &(gb_file_info){0};
    const char *mode = info->mode & S_IXUSR ? "mode=755" : "mode=644";
    GB_AUTO_FREE char *file = gb_run_file_target(c->run_id, destination);
    GB_AUTO_FREE char *target = gb_format("%s?%s", file, reader ? mode : "kind=directory");
    const gb_request request = {"PUT", target, .context = reader, .produce = produce,
                                .upload_size = (int64_t)info->size_bytes};
    if (!gb_client_send(c->client, &request, NULL, err))
        return false;
    c->files += reader != NULL;
    c->bytes += (json_int_t)info->size_bytes;
    return true;
}

static bool copy_file(call *c, const char *path, const char *destination, gb_error *err)
{
    GB_AUTO(gb_file_reader) *reader = NULL;
    return (gb_file_reader_open(c->folder, path, &reader, err) || GB_WRAP(err, IN_FOLDER)) &&
           put(c, reader, destination, err);
}

static bool is_root(const char *path)
{
    return !*path || strcmp(path, ".") == 0;
}

static bool copy_entry(call *c, const gb_entry *entry, const char *destination, gb_error *err)
{
    if (entry->kind == GB_ENTRY_DIRECTORY)
        return put(c, NULL, destination, err);
    if (entry->kind == GB_ENTRY_FILE)
        return copy_file(c, entry->path, destination, err);
    GB_AUTO(gb_file_reader) *linked = NULL;
    if (gb_file_reader_open(c->folder, entry->path, &linked, err))
        return put(c, linked, destination, err);
    c->skipped++;
    return true;
}

static bool copy_directory(call *c, const char *path, const char *destination, gb_error *err)
{
    GB_AUTO(gb_listing) *listing = NULL;
    if (!gb_workspace_list(c->folder, path, true, ENTRIES_MAX, &listing, err))
        return GB_WRAP(err, IN_FOLDER);
    if (listing->truncated)
        return GB_FAIL(err, GB_TOO_LARGE,
                       "the directory holds more than %d entries: copy a part of it", ENTRIES_MAX);
    if (!is_root(destination) && !put(c, NULL, destination, err))
        return false;
    for (size_t i = 0; i < listing->count; i++) {
        const gb_entry *entry = &listing->entries[i];
        const char *inner = entry->path + (is_root(path) ? 0 : strlen(path) + 1);
        GB_AUTO_FREE char *place =
            is_root(destination) ? gb_copy_string(inner) : gb_format("%s/%s", destination, inner);
        if (!copy_entry(c, entry, place, err))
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
    *fresh = !json_is_true(json_object_get(run, "has_sandbox"));
    const char *state = gb_json_string(json_object_get(run, "state"));
    return !state || strcmp(state, "suspended") != 0 ||
           gb_run_act(c->client, c->run_id, "resume", err);
}

static bool copy_in(call *c, json_t **value, gb_error *err)
{
    GB_AUTO_FREE char *path = path_argument(c, "path", "");
    GB_AUTO_FREE char *destination = path_argument(c, "destination", path);
    char resolved[GB_PATH_SIZE];
    bool fresh;
    if (!gb_workspace_resolve(c->folder, path, strlen(path), resolved, err))
        return GB_WRAP(err, IN_FOLDER);
    if (!gb_path_check(destination, strlen(destination), err))
        return GB_WRAP(err, "destination");
    const char *source = resolved + strlen(GB_WORKSPACE_ROOT);
    source += *source == '/';
    GB_AUTO(gb_listing) *probe = NULL;
    bool is_directory = gb_workspace_list(c->folder, source, false, 1, &probe, err);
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
        "Lists the folder that the user has shared from their own computer. Commands cannot see "
        "that folder: bring what they need into the workspace with folder_copy_in.",
        "{" MEMBER("path", "string", "A directory, relative to the folder, which is the default.") ","
            MEMBER("recursive", "boolean", "Also list the directories inside.") "}",
        "[]",
        "{" MEMBER("entries", "array", "Each has a path, a kind and a byte_count.") ","
            MEMBER("truncated", "boolean", "There are more entries.") "}",
        "{path?: string, recursive?: boolean, run_id?: string}",
        .reads_only = true, .run = list_files,
    },
    {
        "folder_copy_in", "Copy in the user's files",
        "Copies a file or a directory from the user's shared folder into the workspace, replacing "
        "any files of the same names there. The user's own files never change.",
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
    json_object_set_new(properties, "run_id", gb_mcp_run_argument(""));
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

void gb_folder_tools_list(json_t *list)
{
    for (const gb_folder_tool *tool = tools; tool < tools + GB_COUNT(tools); tool++)
        json_array_append_new(
            list, json_pack("{s:s, s:s, s:s, s:o, s:o, s:{s:b, s:b, s:b, s:b}}", "name", tool->name,
                            "title", tool->title, "description", tool->description, "inputSchema",
                            input_schema(tool), "outputSchema", output_schema(tool), "annotations",
                            "readOnlyHint", tool->reads_only, "destructiveHint", !tool->reads_only,
                            "idempotentHint", true, "openWorldHint", false));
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

bool gb_folder_tool_call(const gb_folder_tool *tool, gb_workspace *folder, gb_client *client,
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
