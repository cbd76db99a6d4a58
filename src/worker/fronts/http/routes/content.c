/* Downloading an artifact. Its filename and media type are a stranger's bytes, and are made safe
 * for a header here. Its content is never something for a browser to show. */
#include "base/error.h"
#include "base/log.h"
#include "worker/calls/failure.h"
#include "worker/calls/tool.h"
#include "worker/common/artifacts.h"
#include "worker/fronts/http/route.h"

#include <inttypes.h>
#include <string.h>

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define PLAIN LETTERS_AND_DIGITS "!#$&+-.^_" /* as is in a media type, and in filename* */

static const char *safe_media_type(const char *type)
{
    const char *slash = type + strspn(type, PLAIN);
    if (slash == type || *slash != '/' || strspn(slash + 1, PLAIN) == 0)
        return GB_OCTET_STREAM;
    const char *rest = slash + 1 + strspn(slash + 1, PLAIN);
    bool has_parameters = rest[strspn(rest, " ")] == ';' && !rest[strspn(rest, PLAIN "; =\"")];
    return !*rest || has_parameters ? type : GB_OCTET_STREAM;
}

/* Separators, controls and a leading dot become '_' in both forms. For free(). */
static char *disposition(const char *filename)
{
    GB_AUTO_BUFFER ascii = {0};
    GB_AUTO_BUFFER encoded = {0};
    for (const char *at = filename; *at; at++) {
        unsigned char byte = (unsigned char)*at;
        if (byte < ' ' || strchr("/\\:\x7f", byte) || (byte == '.' && at == filename))
            byte = '_';
        gb_buffer_printf(&encoded, strchr(PLAIN, byte) ? "%c" : "%%%02X", byte);
        if ((byte & 0xc0) != 0x80)
            gb_buffer_printf(&ascii, "%c", strchr(PLAIN " ()[]@~", byte) ? byte : '_');
    }
    return gb_format("attachment; filename=\"%s\"; filename*=UTF-8''%s", ascii.data, encoded.data);
}

typedef struct range {
    uint64_t offset, length;
} range;

/* False if there are no digits. A number too large for 64 bits reads as the largest. */
static bool take_number(const char **text, uint64_t *number)
{
    size_t digits = strspn(*text, "0123456789");
    if (digits > 0)
        *number = strtoull(*text, NULL, 10);
    *text += digits;
    return digits > 0;
}

/* False for all but one well-formed range, since a server may ignore any. The range is empty if it
 * lies outside the content. */
static bool parse_range(const char *text, uint64_t size, range *part)
{
    static const char unit[] = "bytes=";
    if (!text || strncasecmp(text, unit, strlen(unit)) != 0)
        return false;
    text += strlen(unit);
    uint64_t first = 0, last = UINT64_MAX;
    bool has_first = take_number(&text, &first);
    if (*text++ != '-' || !(take_number(&text, &last) || has_first) || *text || last < first)
        return false;
    part->offset = has_first ? GB_MIN(first, size) : size - GB_MIN(last, size);
    part->length = (has_first && last < size ? last + 1 : size) - part->offset;
    return true;
}

typedef struct download {
    gb_artifact artifact;
    gb_artifact_reader *reader;
} download;

static void release(void *state, gb_status outcome)
{
    (void)outcome;
    gb_artifact_reader_free(((download *)state)->reader);
    free(state);
}

/* Once the headers have gone, the client sees only a body that is too short. */
static bool log_failure(const download *sending, const gb_error *err)
{
    GB_LOG(err->status == GB_ARTIFACT_INTEGRITY ? GB_ERROR : GB_WARNING, "artifact.unreadable",
           GB_TEXT("tenant", sending->artifact.tenant_id),
           GB_TEXT("artifact", sending->artifact.ref.artifact_id),
           GB_TEXT("message", err->message));
    return false;
}

static bool read_piece(void *state, char *data, size_t capacity, size_t *got, gb_error *err)
{
    const download *sending = state;
    return gb_artifact_reader_read(sending->reader, data, capacity, got, err) ||
           log_failure(sending, err);
}

/* A 304 has no body, and its Content-Length must still be the artifact's. */
static bool read_nothing(void *state, char *data, size_t capacity, size_t *got, gb_error *err)
{
    (void)state, (void)data, (void)capacity, (void)err;
    *got = 0;
    return true;
}

static bool refuse_range(gb_http_request *request, uint64_t size)
{
    gb_error err;
    gb_error_set(&err, GB_BAD_REQUEST, "the range lies outside the artifact's %" PRIu64 " bytes",
                 size);
    GB_AUTO_FREE char *whole = gb_format("bytes */%" PRIu64, size);
    request->status = 416;
    gb_reply_json(request, gb_failure_json(&err, NULL));
    gb_reply_header(request, "Content-Range", whole);
    return true;
}

static bool reply_with_bytes(gb_http_request *request, const char *etag, gb_error *err)
{
    download *sending = request->state;
    const gb_artifact *artifact = &sending->artifact;
    uint64_t size = artifact->ref.size_bytes;
    const char *condition = gb_http_header(request, "If-Range");
    range part = {0, size};
    bool is_partial = (!condition || strcmp(condition, etag) == 0) &&
                      parse_range(gb_http_header(request, "Range"), size, &part);
    if (is_partial && part.length == 0)
        return refuse_range(request, size);
    if (!gb_artifacts_read(request->worker->artifacts, artifact, part.offset, part.length,
                           &sending->reader, err))
        return log_failure(sending, err);
    GB_AUTO_FREE char *attachment = disposition(artifact->filename);
    gb_reply_stream(request, safe_media_type(artifact->ref.media_type), part.length, read_piece);
    gb_reply_header(request, "Content-Disposition", attachment);
    gb_reply_header(request, "Content-Security-Policy", "sandbox; default-src 'none'");
    gb_reply_header(request, "Accept-Ranges", "bytes");
    gb_reply_header(request, "Glovebox-Trust", gb_trust_names[artifact->trust]);
    if (is_partial) {
        GB_AUTO_FREE char *span = gb_format("bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, part.offset,
                                            part.offset + part.length - 1, size);
        request->status = 206;
        gb_reply_header(request, "Content-Range", span);
    }
    return true;
}

static bool send_content(gb_http_request *request, gb_error *err)
{
    download *sending = gb_alloc(sizeof *sending);
    request->state = sending;
    request->release = release;
    if (!gb_artifacts_find(request->worker->artifacts, gb_principal_sees(&request->principal),
                           request->parameters[0], &sending->artifact, err))
        return false;
    const gb_artifact_ref *ref = &sending->artifact.ref;
    GB_AUTO_FREE char *etag = gb_format("\"%s\"", ref->sha256);
    const char *held = gb_http_header(request, "If-None-Match");
    if (held && (strstr(held, etag) || strcmp(held, "*") == 0)) {
        request->status = 304;
        gb_reply_stream(request, safe_media_type(ref->media_type), ref->size_bytes, read_nothing);
    } else if (!reply_with_bytes(request, etag, err)) {
        return false;
    }
    gb_reply_header(request, "ETag", etag);
    return true;
}

const gb_route gb_routes_content[] = {
    {"GET", "/v1/artifacts/{id}/content", "downloadArtifact",
     "Gives an artifact's bytes, or one Range of them. The ETag is their SHA-256.",
     GB_SCOPE_ARTIFACT_READ, .reply_type = GB_OCTET_STREAM, .transfers = true,
     .handle = send_content},
    {0},
};
