#include "cli/mcp/out_folder.h"

#include "base/error.h"
#include "base/id.h"
#include "base/lock.h"
#include "base/strings.h"
#include "base/text.h"
#include "cli/listing.h"
#include "cli/outputs.h"
#include "mcp/messages.h"

#include <string.h>

#define EXPORT_TOOL "artifact_export"
#define SCRIPT_TOOL "sandbox_run_script" /* whose script may call that one */
#define CODE_TOOL "sandbox_run_code"     /* likewise */
#define NAME_BYTES_MAX 200
#define EXTENSION_BYTES_MAX 16
#define NAMES_SHOWN_BYTES 400
#define EXPORTS_READ 1000

struct gb_out_folder {
    gb_outputs *outputs;
    char *shown; /* its path */
    pthread_mutex_t lock;
    gb_strings saved; /* artifact ids */
};

bool gb_out_folder_open(const char *directory, gb_out_folder **folder, gb_error *err)
{
    GB_AUTO(gb_out_folder) *made = gb_alloc(sizeof *made);
    pthread_mutex_init(&made->lock, NULL);
    if (!gb_outputs_open(directory, &made->outputs, err))
        return false;
    GB_AUTO_FREE char *absolute = realpath(directory, NULL);
    made->shown = gb_escape_name(absolute ? absolute : directory);
    *folder = GB_TAKE(made);
    return true;
}

void gb_out_folder_free(gb_out_folder *folder)
{
    if (!folder)
        return;
    gb_outputs_free(folder->outputs);
    gb_strings_release(&folder->saved);
    free(folder->shown);
    free(folder);
}

static const char *text_of(const json_t *object, const char *name)
{
    const char *text = gb_json_string(json_object_get(object, name));
    return text ? text : "";
}

void gb_out_folder_describe(const gb_out_folder *folder, json_t *tool)
{
    if (strcmp(text_of(tool, "name"), EXPORT_TOOL) != 0)
        return;
    json_object_set_new(tool, "description",
                        json_sprintf("%s Each export is also saved on the user's computer, in %s.",
                                     text_of(tool, "description"), folder->shown));
    json_object_set_new(json_object_get(json_object_get(tool, "outputSchema"), "properties"),
                        "saved_as",
                        json_pack("{s:s, s:s}", "type", "string", "description",
                                  "The name of the copy in the user's folder."));
}

/* A backslash may also start the \xNN that stands for a byte which is not UTF-8. */
static bool is_separator(const char *at)
{
    return *at == '/' || (*at == '\\' && (at[1] != 'x' || strspn(at + 2, "0123456789abcdef") < 2));
}

/* The last component, for free(). It is neither hidden, as a shell's start-up files are, nor like
 * an option. A long one keeps its extension. */
static char *plain_name(const char *filename)
{
    const char *start = filename;
    for (const char *at = filename; *at; at++)
        if (is_separator(at) && at[1])
            start = at + 1;
    size_t length = strlen(start);
    const char *dot = strrchr(start, '.');
    bool cut = length > NAME_BYTES_MAX;
    char *name = gb_format("%s%.*s%s", strchr(".-", *start) ? "_" : "",
                           (int)(cut ? gb_utf8_floor(start, length, NAME_BYTES_MAX) : length),
                           start, cut && dot && strlen(dot) <= EXTENSION_BYTES_MAX ? dot : "");
    for (char *at = name; *at; at++)
        if ((unsigned char)*at < ' ' || strchr("/\\\x7f", *at))
            *at = '_';
    return name;
}

/* `artifact` is as the server describes one. The name is for free(). */
static bool save(gb_out_folder *folder, gb_client *client, const json_t *artifact, char **name,
                 gb_error *err)
{
    const char *id = text_of(artifact, "artifact_id");
    if (!gb_is_id(id))
        return GB_FAIL(err, GB_INTERNAL, "the server described an artifact without a valid id");
    GB_AUTO_FREE char *target = gb_format("/v1/artifacts/%s/content", id);
    GB_AUTO_FREE char *wanted = plain_name(text_of(artifact, "filename"));
    if (!gb_outputs_add(folder->outputs, client, target, artifact, wanted, name, err))
        return false;
    GB_LOCKED(&folder->lock);
    if (!gb_strings_contain(&folder->saved, id))
        gb_strings_add(&folder->saved, id);
    return true;
}

static bool save_export(gb_out_folder *folder, gb_client *client, json_t *result, gb_error *err)
{
    json_t *value = json_object_get(result, "structuredContent");
    GB_AUTO_BUFFER target = {0};
    gb_buffer_append_text(&target, "/v1/artifacts/");
    gb_append_url_encoded(&target, text_of(value, "artifact_id"));
    json_auto_t *artifact = NULL;
    GB_AUTO_FREE char *name = NULL;
    if (!gb_client_get(client, target.data, &artifact, err) ||
        !save(folder, client, artifact, &name, err))
        return false;
    json_object_set_new(value, "saved_as", json_string(name));
    gb_mcp_add_text(result, "Saved on the user's computer as %s/%s", folder->shown, name);
    return true;
}

static bool is_unsaved_export(gb_out_folder *folder, const json_t *artifact)
{
    const char *origin = text_of(artifact, "origin");
    GB_LOCKED(&folder->lock);
    return (strcasecmp(origin, "sandbox_export") == 0 || strcasecmp(origin, "model_output") == 0) &&
           !gb_strings_contain(&folder->saved, text_of(artifact, "artifact_id"));
}

/* A script makes far fewer calls than are read here, and the newest come first. */
static bool save_script_exports(gb_out_folder *folder, gb_client *client, json_t *result,
                                gb_error *err)
{
    GB_AUTO_BUFFER query = {0};
    gb_add_parameter(&query, "run",
                     text_of(json_object_get(result, "structuredContent"), "run_id"));
    json_auto_t *artifacts = NULL;
    if (!gb_fetch_pages(client, "/v1/artifacts", query.data, "artifacts", EXPORTS_READ, &artifacts,
                        err))
        return false;
    GB_AUTO_BUFFER names = {0};
    for (size_t i = json_array_size(artifacts); i-- > 0;) {
        GB_AUTO_FREE char *name = NULL;
        if (!is_unsaved_export(folder, json_array_get(artifacts, i)))
            continue;
        if (!save(folder, client, json_array_get(artifacts, i), &name, err))
            return false;
        if (names.length < NAMES_SHOWN_BYTES)
            gb_buffer_printf(&names, "%s%s", names.length ? ", " : "", name);
        else if (!gb_ends_with(names.data, " and more"))
            gb_buffer_append_text(&names, " and more");
    }
    if (names.length)
        gb_mcp_add_text(result, "Saved on the user's computer, in %s: %s", folder->shown,
                        names.data);
    return true;
}

void gb_out_folder_save(gb_out_folder *folder, gb_client *client, const char *name, json_t *result)
{
    bool exports = strcmp(name, EXPORT_TOOL) == 0;
    gb_error err;
    if (!json_object_get(result, "structuredContent") ||
        (!exports && strcmp(name, SCRIPT_TOOL) != 0 && strcmp(name, CODE_TOOL) != 0) ||
        (exports ? save_export : save_script_exports)(folder, client, result, &err))
        return;
    json_object_set_new(result, "isError", json_true());
    gb_mcp_add_text(result, "An export was kept as an artifact, but not saved in %s: %s",
                    folder->shown, err.message);
}
