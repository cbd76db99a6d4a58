#include "base/digest.h"
#include "base/error.h"
#include "base/text.h"
#include "ports/adapter.h"
#include "worker/calls/files.h"
#include "worker/calls/sandbox.h"
#include "worker/common/artifacts.h"
#include "worker/common/media.h"

#include <string.h>

static const gb_field argument_fields[] = {
    {"path", GB_STRING, .about = "A file, relative to /workspace.", .optional = true, .minimum = 1,
     .audited = true, .check = gb_tool_check_path},
    {"text", GB_STRING, .about = "The content itself, in place of a path.", .optional = true,
     .any_bytes = true, .keeps_empty = true},
    {"filename", GB_STRING, .about = "By default the file's own name.", .optional = true,
     .minimum = 1, .maximum = GB_FILENAME_SIZE - 1, .audited = true},
    {"media_type", GB_STRING, .about = "By default from the name.", .optional = true, .minimum = 1,
     .maximum = GB_MEDIA_TYPE_SIZE - 1},
    {0},
};

static const gb_field result_fields[] = {GB_ARTIFACT_REF_FIELDS, GB_TRUST_FIELD, {0}};

/* `filename` and `media_type` are the defaults for those arguments. */
typedef struct content {
    gb_artifact_origin origin;
    gb_artifact_source source;
    gb_trust trust;
    const char *filename, *media_type;
} content;

static bool keep(gb_run_call *call, const json_t *arguments, const content *what, json_t **result,
                 gb_error *err)
{
    const char *filename = gb_member_text(arguments, "filename");
    const char *media_type = gb_member_text(arguments, "media_type");
    if (!media_type)
        media_type = gb_media_type_of_name(filename, what->media_type);
    GB_AUTO(gb_artifact_writer) *writer = gb_artifacts_writer(
        call->worker->artifacts, call->run.tenant_id, call->run.id, what->origin);
    gb_artifact_ref ref;
    if (!gb_artifact_writer_create(writer, &what->source, filename ? filename : what->filename,
                                   media_type, what->trust, &ref, err))
        return false;
    *result = gb_artifact_ref_json(&ref);
    json_object_set_new(*result, "trust", json_string(gb_trust_names[what->trust]));
    return true;
}

/* A model's text may repeat anything that it has read, so it inherits no trust. */
static bool export_text(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    const json_t *text = json_object_get(arguments, "text");
    gb_artifact_span span = {json_string_value(text), json_string_length(text)};
    char sha256[GB_SHA256_SIZE];
    gb_sha256(span.data, span.size, sha256);
    content what = {GB_ORIGIN_MODEL_OUTPUT, gb_artifact_span_source(&span),
                    GB_TRUST_EXTERNAL_UNTRUSTED, "text.txt", "text/plain"};
    what.source.sha256 = sha256;
    return keep(call, arguments, &what, result, err);
}

typedef struct reading {
    gb_run_call *call;
    gb_file_reader *file;
} reading;

static bool read_file(void *context, void *data, size_t capacity, size_t *got, gb_error *err)
{
    const reading *from = context;
    return gb_run_call_check(from->call, err) &&
           gb_file_reader_read(from->file, data, capacity, got, err);
}

/* The executor hashes the file in a pass of its own. Had it hashed only what it sent, a file that
 * changes meanwhile would be stored as a mixture that never existed. */
static bool export_file(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    GB_AUTO_FREE char *path = gb_tool_path(arguments, "path");
    GB_AUTO(gb_workspace) *workspace = NULL;
    GB_AUTO(gb_file_reader) *file = NULL;
    gb_file_info info;
    if (!gb_principal_require(call->caller.principal, GB_SCOPE_WORKSPACE_READ, err) ||
        !gb_run_call_workspace(call, &workspace, err) ||
        !gb_file_reader_open_unhashed(workspace, path, &file, err) ||
        !gb_artifact_size_check(call->worker->store, gb_file_reader_info(file)->size_bytes, err) ||
        !gb_workspace_describe(workspace, path, &info, err))
        return false;
    GB_AUTO_FREE char *filename = gb_escape_name(basename(path));
    reading from = {call, file};
    content what = {GB_ORIGIN_SANDBOX_EXPORT,
                    GB_INIT(gb_artifact_source, .read = read_file, .context = &from,
                            .size_bytes = info.size_bytes, .sha256 = info.sha256),
                    info.provenance == GB_PROVENANCE_TOOL_WRITTEN ? GB_TRUST_INTERNAL_TOOL
                                                                  : GB_TRUST_EXTERNAL_UNTRUSTED,
                    filename, gb_media_type_of_name(filename, GB_DEFAULT_MEDIA_TYPE)};
    return keep(call, arguments, &what, result, err);
}

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    const json_t *text = json_object_get(arguments, "text");
    bool has_path = json_object_get(arguments, "path");
    if (has_path ? json_string_length(text) > 0 : !text)
        return GB_FAIL(err, GB_TOOL_VALIDATION, "give either path or text, and not both");
    return has_path ? export_file(call, arguments, result, err)
                    : export_text(call, arguments, result, err);
}

const gb_tool gb_tool_artifact_export = {
    .name = "artifact.export",
    .description =
        "Gives the user a workspace file, or text, as an artifact that outlives the workspace. "
        "Pack a directory into one file first.",
    .scope = GB_SCOPE_ARTIFACT_WRITE,
    .side_effect = "ARTIFACT_WRITE",
    .risk = "LOW",
    .idempotency = "IDEMPOTENT",
    .arguments = argument_fields,
    .result = result_fields,
    .run = run,
};
