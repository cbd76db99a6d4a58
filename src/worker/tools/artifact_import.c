#include "base/error.h"
#include "worker/calls/files.h"
#include "worker/calls/sandbox.h"
#include "worker/common/artifacts.h"

#include <string.h>

static const gb_field argument_fields[] = {GB_ARTIFACT_ID_FIELD, GB_FILE_PATH_FIELD, {0}};

static const gb_field result_fields[] = {
    GB_FILE_SUMMARY_FIELDS,
    {"created", GB_BOOLEAN, .about = "False if a file was replaced."},
    GB_TRUST_FIELD,
    {0},
};

static bool copy(gb_run_call *call, gb_artifact_reader *from, gb_file_writer *to, gb_error *err)
{
    char chunk[64 * 1024];
    for (size_t got = 1; got;)
        if (!gb_run_call_check(call, err) ||
            !gb_artifact_reader_read(from, chunk, sizeof chunk, &got, err) ||
            !gb_file_writer_write(to, chunk, got, err))
            return false;
    return true;
}

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    gb_artifacts *artifacts = call->worker->artifacts;
    GB_AUTO_FREE char *path = gb_tool_path(arguments, "path");
    gb_write_options options = GB_INIT(gb_write_options, .provenance = GB_PROVENANCE_UNKNOWN);
    GB_AUTO(gb_artifact_reader) *reader = NULL;
    GB_AUTO(gb_workspace) *workspace = NULL;
    GB_AUTO(gb_file_writer) *writer = NULL;
    gb_artifact artifact;
    gb_file_info info;
    if (!gb_principal_require(call->caller.principal, GB_SCOPE_WORKSPACE_WRITE, err) ||
        !gb_artifacts_find(artifacts, call->run.tenant_id, gb_member_text(arguments, "artifact_id"),
                           &artifact, err) ||
        !gb_artifacts_read(artifacts, &artifact, 0, artifact.ref.size_bytes, &reader, err) ||
        !gb_run_call_workspace(call, &workspace, err) ||
        !gb_file_writer_open(workspace, path, &options, &writer, err) ||
        !copy(call, reader, writer, err) || !gb_file_writer_commit(writer, &info, err))
        return false;
    if (strcmp(info.sha256, artifact.ref.sha256) != 0)
        return GB_FAIL(err, GB_ARTIFACT_INTEGRITY,
                       "the file that was written does not match the artifact: import it again");
    *result = gb_file_summary(path, &info);
    json_object_set_new(*result, "created", json_boolean(info.created));
    return true;
}

const gb_tool gb_tool_artifact_import = {
    .name = "artifact.import",
    .description =
        "Copies an artifact, such as an upload or an earlier export, into the workspace, "
        "replacing any file at that path.",
    .scope = GB_SCOPE_ARTIFACT_READ,
    .side_effect = "WORKSPACE_WRITE",
    .risk = "MEDIUM",
    .idempotency = "IDEMPOTENT",
    .arguments = argument_fields,
    .result = result_fields,
    .run = run,
};
