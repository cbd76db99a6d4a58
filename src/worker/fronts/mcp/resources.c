#include "worker/fronts/mcp/resources.h"

#include "base/error.h"
#include "base/text.h"
#include "worker/common/artifacts.h"

#include <inttypes.h>
#include <string.h>

/* Encoded, these stay under the 10 MiB that clients take in a message and the 5 MB that models
 * take in an image. */
#define RESOURCE_BYTES_MAX (4 << 20)
#define IMAGE_BYTES_MAX (3 << 20)
#define SIGNATURE_BYTES 8
#define LINK_NAME_BYTES_MAX 100

/* An export seldom says what it is, and a client refuses a picture that is labelled wrongly. */
static const char *picture_type(const gb_buffer *data)
{
    if (data->length < SIGNATURE_BYTES)
        return NULL;
    if (gb_starts_with(data->data, "\x89PNG\r\n\x1a\n"))
        return "image/png";
    return gb_starts_with(data->data, "\xff\xd8\xff") ? "image/jpeg" : NULL;
}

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
    const char *picture = picture_type(&data);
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

static json_t *link_to(const gb_artifact *artifact, const char *media_type)
{
    const char *name = artifact->filename;
    size_t length = strlen(name);
    if (length > LINK_NAME_BYTES_MAX)
        length = gb_utf8_floor(name, length, LINK_NAME_BYTES_MAX);
    return json_pack("{s:s, s:s+, s:o, s:s, s:I}", "type", "resource_link", "uri",
                     GB_MCP_ARTIFACT_URI, artifact->ref.artifact_id, "name",
                     gb_json_text(name, length), "mimeType", media_type, "size",
                     (json_int_t)artifact->ref.size_bytes);
}

static void attach_picture(gb_worker *worker, const gb_artifact *artifact, const char *type,
                           json_t *result)
{
    GB_AUTO_BUFFER data = {0};
    gb_error err;
    if (artifact->ref.size_bytes > IMAGE_BYTES_MAX)
        gb_mcp_add_text(result, "The image is over %d MiB: export a smaller one to see it.",
                        IMAGE_BYTES_MAX >> 20);
    else if (!read_range(worker, artifact, 0, IMAGE_BYTES_MAX, &data, &err))
        gb_mcp_add_text(result, "The image cannot be shown: %s.", gb_status_name(err.status));
    else
        json_array_append_new(json_object_get(result, "content"),
                              json_pack("{s:s, s:s, s:o}", "type", "image", "mimeType", type,
                                        "data", base64_of(&data)));
}

void gb_mcp_attach(const gb_mcp_request *request, const json_t *ref, json_t *result)
{
    const char *id = gb_member_text(ref, "artifact_id");
    gb_artifact artifact;
    gb_error err;
    if (!id || !find(request, id, &artifact, &err))
        return;
    GB_AUTO_BUFFER start = {0};
    const char *picture = read_range(request->worker, &artifact, 0, SIGNATURE_BYTES, &start, &err)
                              ? picture_type(&start)
                              : NULL;
    if (request->revision->has_links)
        json_array_append_new(json_object_get(result, "content"),
                              link_to(&artifact, picture ? picture : artifact.ref.media_type));
    else
        gb_mcp_add_text(result, "Readable as the resource " GB_MCP_ARTIFACT_URI "%s", id);
    if (picture)
        attach_picture(request->worker, &artifact, picture, result);
}
