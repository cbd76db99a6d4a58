#include "worker/fronts/mcp/resources.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/text.h"
#include "worker/common/artifacts.h"
#include "worker/common/media.h"
#include "worker/common/page.h"
#include "worker/fronts/mcp/session.h"

#include <inttypes.h>
#include <string.h>

/* Encoded, the first two stay under the 10 MiB that clients take in a message. */
#define RESOURCE_BYTES_MAX (4 << 20)
#define PICTURES_ENCODED_MAX (8 << 20)
#define PICTURES_MAX 8
#define LINK_NAME_BYTES_MAX 100

static bool is_text(const gb_buffer *data)
{
    for (size_t i = 0; i < data->length; i++) {
        unsigned char byte = (unsigned char)data->data[i];
        if (byte < ' ' && byte != '\t' && byte != '\n' && byte != '\r')
            return false;
    }
    return gb_is_utf8(data->data, data->length);
}

static json_t *base64_of(const gb_buffer *data)
{
    GB_AUTO_BUFFER text = {0};
    gb_append_base64(&text, data->data, data->length);
    return json_stringn_nocheck(text.data, text.length);
}

static bool read_range(gb_worker *worker, const gb_artifact *artifact, uint64_t offset,
                       uint64_t length, gb_buffer *data, gb_error *err)
{
    length = GB_MIN(length, artifact->ref.size_bytes - GB_MIN(offset, artifact->ref.size_bytes));
    GB_AUTO(gb_artifact_reader) *reader = NULL;
    if (!gb_artifacts_read(worker->artifacts, artifact, offset, length, &reader, err))
        return false;
    char chunk[64 * 1024];
    for (size_t got = 1; got;) {
        if (!gb_artifact_reader_read(reader, chunk, sizeof chunk, &got, err))
            return false;
        gb_buffer_append(data, chunk, got);
    }
    return true;
}

bool gb_mcp_read_artifact(gb_worker *worker, const char *tenant_id, const char *artifact_id,
                          uint64_t offset, uint64_t length, gb_buffer *data, gb_error *err)
{
    gb_artifact artifact;
    return gb_artifacts_find(worker->artifacts, tenant_id, artifact_id, &artifact, err) &&
           read_range(worker, &artifact, offset, length, data, err);
}

static bool find(const gb_mcp_request *request, const char *id, gb_artifact *artifact,
                 gb_error *err)
{
    const gb_principal *principal = request->caller.principal;
    return gb_principal_require(principal, GB_SCOPE_ARTIFACT_READ, err) &&
           gb_artifacts_find(request->worker->artifacts, principal->tenant_id, id, artifact, err);
}

static bool load(const gb_mcp_request *request, const char *uri, json_t **contents, gb_error *err)
{
    if (!uri || !gb_starts_with(uri, GB_MCP_ARTIFACT_URI))
        return GB_FAIL(err, GB_NOT_FOUND, "uri must be " GB_MCP_ARTIFACT_URI "ARTIFACT_ID");
    gb_artifact artifact;
    if (!find(request, uri + strlen(GB_MCP_ARTIFACT_URI), &artifact, err))
        return false;
    if (artifact.ref.size_bytes > RESOURCE_BYTES_MAX)
        return GB_FAIL(err, GB_TOO_LARGE,
                       "the artifact has %" PRIu64 " bytes, and a resource at most %d MiB: read "
                       "it in slices with artifact_read, or use `glovebox artifact get`",
                       artifact.ref.size_bytes, RESOURCE_BYTES_MAX >> 20);
    GB_AUTO_SLOT slot = {0};
    GB_AUTO_BUFFER data = {0};
    if (!gb_quotas_take_slot(request->worker->quotas, artifact.tenant_id, GB_WORK_READ,
                             request->caller.cancel, &slot, err) ||
        !read_range(request->worker, &artifact, 0, RESOURCE_BYTES_MAX, &data, err))
        return false;
    const char *picture = gb_picture_type(data.data, data.length);
    bool text = is_text(&data);
    *contents = json_pack("{s:s, s:s, s:o}", "uri", uri, "mimeType",
                          picture ? picture : artifact.ref.media_type, text ? "text" : "blob",
                          text ? gb_json_text(data.data, data.length) : base64_of(&data));
    return true;
}

json_t *gb_mcp_read_resource(const gb_mcp_request *request)
{
    const json_t *id = request->message.id;
    json_t *contents = NULL;
    gb_error err;
    if (load(request, gb_mcp_subject(&request->message), &contents, &err))
        return gb_rpc_result(id, json_pack("{s:[o]}", "contents", contents));
    gb_rpc_code code = GB_RPC_INTERNAL_ERROR;
    if (err.status == GB_NOT_FOUND && !request->revision->stateless)
        code = GB_RPC_RESOURCE_NOT_FOUND;
    else if (err.status == GB_NOT_FOUND || err.status == GB_TOO_LARGE || err.status == GB_FORBIDDEN)
        code = GB_RPC_INVALID_PARAMS;
    return gb_rpc_error(id, code, "%s", err.message);
}

static json_t *describe(const gb_artifact *artifact, const char *media_type)
{
    const char *name = artifact->filename;
    size_t length = strlen(name);
    if (length > LINK_NAME_BYTES_MAX)
        length = gb_utf8_floor(name, length, LINK_NAME_BYTES_MAX);
    return json_pack("{s:s+, s:o, s:s, s:I}", "uri", GB_MCP_ARTIFACT_URI, artifact->ref.artifact_id,
                     "name", gb_json_text(name, length), "mimeType", media_type, "size",
                     (json_int_t)artifact->ref.size_bytes);
}

static json_t *describe_row(const gb_rows *rows, size_t row)
{
    gb_artifact artifact;
    gb_artifact_read_row(rows, row, &artifact);
    return describe(&artifact, artifact.ref.media_type);
}

static bool list_exports(const gb_mcp_request *request, const char *run_id, json_t **listed,
                         gb_error *err)
{
    const char *file = gb_artifact_origin_name(GB_ORIGIN_SANDBOX_EXPORT);
    const char *text = gb_artifact_origin_name(GB_ORIGIN_MODEL_OUTPUT);
    GB_AUTO_FREE char *is_export = gb_format("origin IN (?, '%s')", text);
    GB_AUTO_FREE char *now = gb_format("%" PRId64, gb_wall_ms());
    GB_AUTO_PAGE page = {"resources", "artifacts", "artifact_id", GB_ARTIFACT_COLUMNS,
                         .describe = describe_row};
    gb_page_of_tenant(&page, request->caller.principal->tenant_id, NULL);
    gb_page_where(&page, "state = ?", "stored");
    gb_page_where(&page, "(expires_at IS NULL OR expires_at > CAST(? AS BIGINT))", now);
    gb_page_where(&page, is_export, file);
    gb_page_of_run(&page, run_id);
    gb_page_use_index(
        &page,
        (gb_page_index){"origin", {file, text}, "tenant_id", .prefix_value = page.tenant_id});
    const json_t *cursor = json_object_get(request->message.params, "cursor");
    if (cursor && !json_is_null(cursor) && !gb_is_id(gb_json_string(cursor)))
        return GB_FAIL(err, GB_BAD_REQUEST, "cursor must be the nextCursor of an earlier list");
    json_auto_t *query = json_pack("{s:s*}", "cursor", gb_json_string(cursor));
    json_auto_t *found = NULL;
    if (!gb_page_fetch(&page, request->worker->db, query, &found, err))
        return false;
    *listed = json_pack("{s:O, s:s*}", "resources", json_object_get(found, "resources"),
                        "nextCursor", gb_member_text(found, "next_cursor"));
    return true;
}

json_t *gb_mcp_list_resources(const gb_mcp_request *request)
{
    const json_t *id = request->message.id;
    json_t *listed = NULL;
    gb_run run;
    gb_error err;
    bool known = gb_mcp_find_own_run(request, &run, &err);
    if (known && ((gb_mcp_has_own_run(request) && !*run.id) ||
                  !gb_principal_require(request->caller.principal, GB_SCOPE_ARTIFACT_READ, &err)))
        return gb_rpc_result(id, json_pack("{s:[]}", "resources"));
    if (known && list_exports(request, *run.id ? run.id : NULL, &listed, &err))
        return gb_rpc_result(id, listed);
    return gb_rpc_error(
        id, err.status == GB_BAD_REQUEST ? GB_RPC_INVALID_PARAMS : GB_RPC_INTERNAL_ERROR, "%s",
        err.message);
}

static void load_picture(gb_worker *worker, const gb_artifact *artifact, json_t *result,
                         json_t *pictures)
{
    GB_AUTO_BUFFER data = {0};
    gb_error err;
    if (artifact->ref.size_bytes > GB_PICTURE_BYTES_MAX)
        gb_mcp_add_text(result, "The image is over %d MiB: make a smaller one to see it.",
                        GB_PICTURE_BYTES_MAX >> 20);
    else if (!read_range(worker, artifact, 0, GB_PICTURE_BYTES_MAX, &data, &err))
        gb_mcp_add_text(result, "The image cannot be shown: %s.", gb_status_name(err.status));
    else
        gb_pictures_add(pictures, &data);
}

/* A client refuses a picture that is labelled wrongly, so its bytes decide. */
void gb_mcp_attach(const gb_mcp_request *request, const json_t *ref, json_t *result,
                   json_t *pictures)
{
    const char *id = gb_member_text(ref, "artifact_id");
    gb_artifact artifact;
    gb_error err;
    if (!id || !find(request, id, &artifact, &err))
        return;
    GB_AUTO_BUFFER start = {0};
    const char *picture =
        read_range(request->worker, &artifact, 0, GB_SIGNATURE_BYTES, &start, &err)
            ? gb_picture_type(start.data, start.length)
            : NULL;
    if (request->revision->has_links) {
        json_t *link = describe(&artifact, picture ? picture : artifact.ref.media_type);
        json_object_set_new(link, "type", json_string("resource_link"));
        json_array_append_new(json_object_get(result, "content"), link);
    } else {
        gb_mcp_add_text(result, "Readable as the resource " GB_MCP_ARTIFACT_URI "%s", id);
    }
    if (picture && json_array_size(pictures) <= PICTURES_MAX)
        load_picture(request->worker, &artifact, result, pictures);
}

void gb_mcp_show_pictures(json_t *result, const json_t *pictures)
{
    for (size_t i = 0, bytes = 0; i < json_array_size(pictures); i++) {
        json_t *picture = json_array_get(pictures, i);
        bytes += json_string_length(json_object_get(picture, "data"));
        if (i == PICTURES_MAX || bytes > PICTURES_ENCODED_MAX) {
            gb_mcp_add_text(result, "Only the first %zu images fit in one result.", i);
            return;
        }
        json_object_set_new(picture, "type", json_string("image"));
        json_array_append(json_object_get(result, "content"), picture);
    }
}
