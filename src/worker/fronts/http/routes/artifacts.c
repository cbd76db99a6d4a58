/* Uploading artifacts, and all that concerns their metadata. */
#include "worker/common/artifacts.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "worker/calls/tool.h"
#include "worker/common/page.h"
#include "worker/egress/boundary.h"
#include "worker/fronts/http/route.h"

#include <inttypes.h>
#include <string.h>

static const gb_field ref_fields[] = {GB_ARTIFACT_REF_FIELDS, {0}};

static const gb_field artifact_fields[] = {
    GB_ARTIFACT_REF_FIELDS,
    {"tenant_id", .type = GB_STRING},
    {"run_id", GB_STRING, .about = "Null until a run claims it.", .nullable = true},
    {"origin", GB_STRING, .choices = gb_artifact_origin_names},
    {"filename", GB_STRING, .about = "As it was given, and not safe to use as a path."},
    {"trust", GB_STRING, .choices = gb_trust_names},
    {"created_at", .type = GB_STRING},
    {"expires_at", GB_STRING, .about = "Null if it is kept until deleted.", .nullable = true},
    {0},
};

static json_t *describe(const gb_artifact *artifact)
{
    json_t *description = gb_artifact_ref_json(&artifact->ref);
    // clang-format off
    json_object_update_new(description, json_pack(
        "{s:s, s:s?, s:s, s:s, s:s, s:o, s:o}",
        "tenant_id", artifact->tenant_id,
        "run_id", *artifact->run_id ? artifact->run_id : NULL,
        "origin", gb_artifact_origin_name(artifact->origin),
        "filename", artifact->filename,
        "trust", gb_trust_names[artifact->trust],
        "created_at", gb_json_time(artifact->created_at_ms),
        "expires_at", gb_json_time(artifact->expires_at_ms)));
    // clang-format on
    return description;
}

static const char *const upload_origins[] = {"UPLOAD", "KNOWLEDGE_SOURCE", "TRAJECTORY_EXPORT",
                                             NULL};

static const gb_field upload_query[] = {
    {"filename", GB_STRING, .about = "What a download is called.", .optional = true},
    {"origin", GB_STRING, .optional = true, .choices = upload_origins},
    {"media_type", GB_STRING, .about = "In place of the Content-Type header.", .optional = true},
    {"sha256", GB_STRING, .about = "Nothing is stored unless it matches.", .optional = true},
    {"run_id", GB_STRING, .about = "The run that it belongs to. This claims an UPLOAD.",
     .optional = true},
    {0},
};

static bool check_run(const gb_http_request *request, const char *run_id, gb_error *err)
{
    gb_run run;
    return gb_run_find(request->worker->db, request->principal.tenant_id, run_id, &run, err);
}

static bool check_origin(const gb_http_request *request, gb_artifact_origin origin, gb_error *err)
{
    if (origin == GB_ORIGIN_UPLOAD)
        return true;
    GB_AUTO_TENANT_SETTINGS tenant =
        gb_boundary_tenant(request->worker->boundary, request->principal.tenant_id);
    bool is_source = origin == GB_ORIGIN_KNOWLEDGE_SOURCE;
    return (is_source ? tenant.uploads.knowledge_source : tenant.uploads.trajectory_export) ==
               GB_ORIGIN_ALLOW ||
           GB_FAIL(err, GB_POLICY_DENIED,
                   "policy.%s is deny, and only the operator can change that: leave origin out",
                   is_source ? "knowledge_source" : "trajectory_export");
}

/* curl and others label a body as a form when they are told nothing. */
static bool choose_media_type(const gb_http_request *request, const char **type, gb_error *err)
{
    static const char form[] = "multipart/form-data";
    const char *header = gb_http_header(request, "Content-Type");
    *type = gb_member_text(request->query, "media_type");
    if (*type || !header || !*header ||
        strcasecmp(header, "application/x-www-form-urlencoded") == 0)
        return true;
    *type = header;
    return strncasecmp(header, form, strlen(form)) != 0 ||
           GB_FAIL(err, GB_BAD_REQUEST,
                   "send the file's own bytes as the body, not a form: with curl, use "
                   "--data-binary @FILE");
}

static void release_upload(void *intake, gb_status outcome)
{
    (void)outcome;
    gb_intake_free(intake);
}

static bool begin_upload(gb_http_request *request, gb_error *err)
{
    const char *filename = gb_member_text(request->query, "filename");
    const char *origin = gb_member_text(request->query, "origin");
    gb_artifact_metadata metadata = GB_INIT(
        gb_artifact_metadata, .tenant_id = request->principal.tenant_id,
        .run_id = gb_member_text(request->query, "run_id"),
        .origin = origin ? gb_artifact_origin_named(origin) : GB_ORIGIN_UPLOAD,
        .filename = filename ? filename : "upload", .size_bytes = request->body_bytes,
        .sha256 = gb_member_text(request->query, "sha256"), .trust = GB_TRUST_EXTERNAL_UNTRUSTED);
    gb_intake *intake = NULL;
    if (!check_origin(request, metadata.origin, err) ||
        !choose_media_type(request, &metadata.media_type, err) ||
        (metadata.run_id && !check_run(request, metadata.run_id, err)) ||
        !gb_intake_open(request->worker->artifacts, &metadata, &intake, err))
        return false;
    request->state = intake;
    request->release = release_upload;
    return true;
}

static bool receive(gb_http_request *request, const char *data, size_t size, gb_error *err)
{
    return gb_intake_write(request->state, data, size, err);
}

static bool commit(gb_http_request *request, gb_error *err)
{
    gb_artifact_ref ref;
    return gb_intake_commit(request->state, &ref, err) &&
           gb_reply_json(request, gb_artifact_ref_json(&ref));
}

static const gb_field list_query[] = {
    {"run", GB_STRING, .about = "Only this run's.", .optional = true},
    {"run_id", GB_STRING, .about = "The same as run.", .optional = true},
    {"origin", GB_STRING, .optional = true, .choices = gb_artifact_origin_names},
    {"tenant", GB_STRING, .optional = true},
    GB_PAGE_QUERY_FIELDS,
    {0},
};

static const gb_field list_fields[] = {
    {"artifacts", GB_ARRAY, .about = "Newest first.",
     .element = &(const gb_field){.type = GB_OBJECT, .members = artifact_fields}},
    GB_PAGE_CURSOR_FIELD,
    {0},
};

static json_t *describe_row(const gb_rows *rows, size_t row)
{
    gb_artifact artifact;
    gb_artifact_read_row(rows, row, &artifact);
    return describe(&artifact);
}

static bool list(gb_http_request *request, gb_error *err)
{
    GB_AUTO_FREE char *now = gb_format("%" PRId64, gb_wall_ms());
    const char *origin = gb_member_text(request->query, "origin");
    GB_AUTO_PAGE page = {"artifacts", "artifacts", "artifact_id", GB_ARTIFACT_COLUMNS,
                         .describe = describe_row};
    gb_page_of_tenant(&page, gb_principal_sees(&request->principal),
                      gb_member_text(request->query, "tenant"));
    gb_page_where(&page, "state = ?", "stored");
    gb_page_where(&page, "(expires_at IS NULL OR expires_at > CAST(? AS BIGINT))", now);
    gb_page_of_run(&page, gb_member_text(request->query, "run"));
    gb_page_of_run(&page, gb_member_text(request->query, "run_id"));
    gb_page_where(&page, "origin = ?", origin);
    gb_page_use_index(
        &page, (gb_page_index){"origin", {origin}, "tenant_id", .prefix_value = page.tenant_id});
    json_t *reply = NULL;
    return gb_page_fetch(&page, request->worker->db, request->query, &reply, err) &&
           gb_reply_json(request, reply);
}

static bool find(const gb_http_request *request, gb_artifact *artifact, gb_error *err)
{
    return gb_artifacts_find(request->worker->artifacts, gb_principal_sees(&request->principal),
                             request->parameters[0], artifact, err);
}

static bool show(gb_http_request *request, gb_error *err)
{
    gb_artifact artifact;
    return find(request, &artifact, err) && gb_reply_json(request, describe(&artifact));
}

static const gb_field claim_fields[] = {{"run_id", .type = GB_STRING}, {0}};

static bool claim(gb_http_request *request, gb_error *err)
{
    const char *run_id = gb_member_text(request->body, "run_id");
    return check_run(request, run_id, err) &&
           gb_artifacts_claim(request->worker->artifacts, request->principal.tenant_id,
                              request->parameters[0], run_id, err) &&
           show(request, err);
}

static bool discard(gb_http_request *request, gb_error *err)
{
    gb_artifact artifact;
    if (!find(request, &artifact, err) ||
        !gb_artifacts_delete(request->worker->artifacts, &artifact, err))
        return false;
    GB_LOG(GB_INFO, "artifact.deleted", GB_TEXT("tenant", artifact.tenant_id),
           GB_TEXT("artifact", artifact.ref.artifact_id),
           GB_TEXT("token_id", request->principal.token_id));
    return gb_reply_json(request, describe(&artifact));
}

const gb_route gb_routes_artifacts[] = {
    {"POST", "/v1/artifacts", "uploadArtifact", "Stores the body, durably, as a new artifact.",
     GB_SCOPE_ARTIFACT_WRITE, .query = upload_query, .status = 201, .reply = ref_fields,
     .transfers = true, .begin = begin_upload, .receive = receive, .handle = commit},
    {"GET", "/v1/artifacts", "listArtifacts",
     "Lists the tenant's artifacts, or all of them for an operator.",
     GB_SCOPE_ARTIFACT_READ | GB_SCOPE_OPERATOR, .query = list_query, .reply = list_fields,
     .handle = list},
    {"GET", "/v1/artifacts/{id}", "getArtifact", "Gives an artifact's metadata.",
     GB_SCOPE_ARTIFACT_READ | GB_SCOPE_OPERATOR, .reply = artifact_fields, .handle = show},
    {"POST", "/v1/artifacts/{id}/claim", "claimArtifact",
     "Gives an upload to a run, and keeps it until it is deleted.", GB_SCOPE_ARTIFACT_WRITE,
     .body = claim_fields, .reply = artifact_fields, .handle = claim},
    {"DELETE", "/v1/artifacts/{id}", "deleteArtifact",
     "Deletes an artifact, and gives the metadata that it had.",
     GB_SCOPE_ARTIFACT_WRITE | GB_SCOPE_OPERATOR, .reply = artifact_fields, .handle = discard},
    {0},
};
