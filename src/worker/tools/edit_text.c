#include "base/error.h"
#include "worker/calls/files.h"
#include "worker/calls/sandbox.h"
#include "worker/calls/turns.h"

#include <string.h>

#define FILE_BYTES_MAX (16 * 1024 * 1024)

static const gb_field argument_fields[] = {
    GB_FILE_PATH_FIELD,
    {"old", GB_STRING, .about = "Text that occurs exactly once in the file.", .any_bytes = true,
     .minimum = 1},
    {"new", GB_STRING, .any_bytes = true},
    {0},
};

static const gb_field result_fields[] = {GB_FILE_SUMMARY_FIELDS, GB_TRUST_FIELD, {0}};

static size_t line_of(const char *text, const char *position)
{
    size_t line = 1;
    while (text < position)
        line += *text++ == '\n';
    return line;
}

static bool replace_once(const char *text, size_t size, const json_t *arguments, gb_buffer *edited,
                         gb_error *err)
{
    const char *old = gb_member_text(arguments, "old"), *end = text + size;
    size_t length = json_string_length(json_object_get(arguments, "old"));
    const char *match = memmem(text, size, old, length);
    if (!match) {
        bool endings = memmem(text, size, "\r\n", 2) && strchr(old, '\n') && !strchr(old, '\r');
        return GB_FAIL(err, GB_TOOL_VALIDATION, "old does not occur in the file: %s",
                       endings ? "the file's lines end in \\r\\n, so those of old must too"
                               : "read the file, and copy the text with its exact spacing");
    }
    const char *second = memmem(match + 1, (size_t)(end - match) - 1, old, length);
    if (second)
        return GB_FAIL(err, GB_TOOL_VALIDATION,
                       "old occurs more than once, on lines %zu and %zu: include more of the text "
                       "around it",
                       line_of(text, match), line_of(text, second));
    const json_t *replacement = json_object_get(arguments, "new");
    gb_buffer_append(edited, text, (size_t)(match - text));
    gb_buffer_append(edited, json_string_value(replacement), json_string_length(replacement));
    gb_buffer_append(edited, match + length, (size_t)(end - match) - length);
    return true;
}

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    GB_AUTO_FREE char *path = gb_tool_path(arguments, "path");
    GB_AUTO(gb_workspace) *workspace = NULL;
    GB_AUTO_FREE char *text = NULL;
    GB_AUTO_BUFFER edited = {0};
    gb_file_info info;
    /* Whether `old` matches tells of the file's contents. */
    if (!gb_principal_require(call->caller.principal, GB_SCOPE_WORKSPACE_READ, err) ||
        !gb_run_call_take_turn(call, GB_TURN_EDIT, err) ||
        !gb_run_call_workspace(call, &workspace, err) || !gb_run_call_take_read_slot(call, err) ||
        !gb_workspace_read(workspace, path, FILE_BYTES_MAX, &text, &info, err) ||
        !replace_once(text, info.size_bytes, arguments, &edited, err))
        return false;
    /* The rest of the file is as it was, so an edit never raises its trust. */
    gb_write_options options =
        GB_INIT(gb_write_options, .provenance = gb_write_provenance(call, info.provenance));
    if (!gb_workspace_write(workspace, path, edited.data, edited.length, &options, &info, err))
        return err->status == GB_EXECUTION_UNAVAILABLE &&
               GB_FAIL(err, GB_OUTCOME_UNKNOWN,
                       "contact with the sandbox was lost: the edit may have been made, so read "
                       "the file before you repeat it");
    *result = gb_file_summary(path, &info);
    gb_label_trust(*result, options.provenance);
    return true;
}

const gb_tool gb_tool_edit_text = {
    .name = "workspace.edit_text",
    .description = "Replaces one exact piece of text in a workspace file.",
    .scope = GB_SCOPE_WORKSPACE_WRITE,
    .side_effect = "WORKSPACE_WRITE",
    .risk = "MEDIUM",
    .idempotency = "NON_IDEMPOTENT",
    .arguments = argument_fields,
    .result = result_fields,
    .run = run,
};
