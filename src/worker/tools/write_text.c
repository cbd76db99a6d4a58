#include "worker/calls/files.h"
#include "worker/calls/sandbox.h"
#include "worker/calls/turns.h"

static const gb_field argument_fields[] = {
    GB_FILE_PATH_FIELD,
    {"content", GB_STRING, .any_bytes = true},
    {0},
};

static const gb_field result_fields[] = {
    GB_FILE_SUMMARY_FIELDS,
    {"created", GB_BOOLEAN, .about = "False if a file was replaced."},
    GB_TRUST_FIELD,
    {0},
};

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    const json_t *content = json_object_get(arguments, "content");
    GB_AUTO_FREE char *path = gb_tool_path(arguments, "path");
    gb_write_options options = GB_INIT(
        gb_write_options, .provenance = gb_write_provenance(call, GB_PROVENANCE_TOOL_WRITTEN));
    GB_AUTO(gb_workspace) *workspace = NULL;
    gb_file_info info;
    if (!gb_run_call_take_turn(call, GB_TURN_EDIT, err) ||
        !gb_run_call_workspace(call, &workspace, err) ||
        !gb_workspace_write(workspace, path, json_string_value(content),
                            json_string_length(content), &options, &info, err))
        return false;
    *result = gb_file_summary(path, &info);
    json_object_set_new(*result, "created", json_boolean(info.created));
    gb_label_trust(*result, options.provenance);
    return true;
}

const gb_tool gb_tool_write_text = {
    .name = "workspace.write_text",
    .description = "Creates or replaces a text file in the workspace, with any missing "
                   "directories above it.",
    .scope = GB_SCOPE_WORKSPACE_WRITE,
    .side_effect = "WORKSPACE_WRITE",
    .risk = "MEDIUM",
    .idempotency = "IDEMPOTENT",
    .arguments = argument_fields,
    .result = result_fields,
    .run = run,
};
