#include "worker/egress/download.h"

#include "base/text.h"
#include "worker/common/artifacts.h"

#include <string.h>

#define PREVIEW_BYTES (16 * 1024)
#define FILENAME_BYTES_MAX 255

/* The last component of the path, as the URL spells it. For free(). */
static char *filename_of(const gb_url *url)
{
    const char *end = url->text + strcspn(url->text, "?#"), *start = end;
    while (start[-1] != '/')
        start--;
    GB_AUTO_FREE char *name =
        gb_copy_bytes(start, GB_MIN((size_t)(end - start), FILENAME_BYTES_MAX));
    return *name && gb_is_utf8(name, strlen(name)) ? GB_TAKE(name) : gb_copy_string("response");
}

static bool spill(gb_download *download, const gb_outbound_reply *reply, gb_error *err)
{
    const gb_run_call *call = download->call;
    const char *type = gb_json_string(json_object_get(reply->headers, "content-type"));
    GB_AUTO_FREE char *filename = filename_of(download->url);
    gb_artifact_metadata metadata =
        GB_INIT(gb_artifact_metadata, .tenant_id = call->run.tenant_id, .run_id = call->run.id,
                .origin = GB_ORIGIN_TOOL_OUTPUT, .filename = filename,
                .media_type = type && *type && strlen(type) < GB_MEDIA_TYPE_SIZE ? type : NULL);
    return gb_intake_open(call->worker->artifacts, &metadata, &download->intake, err) &&
           gb_intake_write(download->intake, download->start.data, download->start.length, err);
}

bool gb_download_take(void *context, const gb_outbound_reply *reply, const char *data, size_t size,
                      gb_error *err)
{
    gb_download *download = context;
    download->size += size;
    if (download->intake)
        return gb_intake_write(download->intake, data, size, err);
    gb_buffer_append(&download->start, data, size);
    return download->size <= download->call->worker->config->worker.output_bytes ||
           spill(download, reply, err);
}

bool gb_download_finish(gb_download *download, const gb_outbound_reply *reply, json_t *result,
                        gb_error *err)
{
    const char *start = download->start.length ? download->start.data : "";
    size_t shown = download->start.length;
    bool binary = memchr(start, '\0', shown);
    gb_artifact_ref ref;
    if (!download->intake && (binary || !gb_is_utf8(start, shown)) && !spill(download, reply, err))
        return false;
    if (download->intake && !gb_intake_commit(download->intake, &ref, err))
        return false;
    if (download->intake && shown > PREVIEW_BYTES)
        shown = gb_utf8_floor(start, shown, PREVIEW_BYTES);
    json_object_set_new(result, "body", binary ? json_null() : gb_json_text(start, shown));
    json_object_set_new(result, "body_truncated", json_boolean(binary || shown < download->size));
    json_object_set_new(result, "byte_count", json_integer((json_int_t)download->size));
    json_object_set_new(result, "artifact",
                        download->intake ? gb_artifact_ref_json(&ref) : json_null());
    return true;
}

void gb_download_release(gb_download *download)
{
    gb_buffer_release(&download->start);
    gb_intake_free(GB_TAKE(download->intake));
}
