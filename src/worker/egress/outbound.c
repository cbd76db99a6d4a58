#include "worker/egress/outbound.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "egress/head.h"
#include "worker/egress/header_lines.h"
#include "worker/egress/redactor.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <string.h>

typedef struct transfer {
    const gb_outbound *request;
    gb_outbound_reply *reply;
    gb_error *err;
    CURL *handle;
    struct curl_slist *headers;
    gb_buffer held;
    uint64_t head_bytes, body_bytes;
    int socket;
    bool failed, redirected; /* why a callback stopped the transfer */
} transfer;

static void transfer_release(transfer *t)
{
    curl_easy_cleanup(t->handle);
    gb_header_lines_free(t->headers);
    gb_buffer_release(&t->held);
    gb_close(&t->socket);
}

void gb_outbound_reply_release(gb_outbound_reply *reply)
{
    json_decref(GB_TAKE(reply->headers));
}

const char *gb_outbound_redirect(const gb_outbound_reply *reply)
{
    bool moved = (reply->status >= 301 && reply->status <= 303) || reply->status == 307 ||
                 reply->status == 308;
    return moved ? gb_json_string(json_object_get(reply->headers, "location")) : NULL;
}

static int watch_caller(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    return gb_cancel_fired(((transfer *)context)->request->cancel);
}

static const gb_secret_value *secret_of(const gb_outbound *request)
{
    return request->credential ? request->credential->secret : NULL;
}

static void keep_header(json_t *headers, char *line)
{
    char *value = strchr(line, ':');
    if (!value || !gb_is_http_token(line, (size_t)(value - line)))
        return;
    *value++ = '\0';
    for (char *c = line; *c; c++)
        *c = (char)tolower(*c);
    value += strspn(value, " \t");
    const char *earlier = json_string_value(json_object_get(headers, line));
    GB_AUTO_FREE char *joined = gb_format("%s%s%.*s", earlier ? earlier : "", earlier ? ", " : "",
                                          (int)strcspn(value, "\r\n"), value);
    json_object_set_new(headers, line, gb_json_text(joined, strlen(joined)));
}

static size_t take_header(const char *data, size_t one, size_t size, void *context)
{
    (void)one;
    transfer *t = context;
    t->head_bytes += size;
    if (t->head_bytes > GB_HEAD_BYTES_MAX) {
        t->failed = !GB_FAIL(t->err, GB_FETCH_FAILED, "the reply's headers are over %d bytes",
                             GB_HEAD_BYTES_MAX);
        return 0;
    }
    GB_AUTO_BUFFER raw = {0};
    GB_AUTO_BUFFER line = {0};
    gb_buffer_append(&raw, data, size);
    gb_redact(secret_of(t->request), &raw, true, &line);
    if (t->reply->status < 200 && strncmp(raw.block, "HTTP/", strlen("HTTP/")) == 0)
        json_object_clear(t->reply->headers);
    else
        keep_header(t->reply->headers, line.data);
    curl_easy_getinfo(t->handle, CURLINFO_RESPONSE_CODE, &t->reply->status);
    return size;
}

static bool pass_body(transfer *t, bool last)
{
    const gb_outbound *request = t->request;
    if (t->body_bytes > request->reply_bytes_max)
        return GB_FAIL(t->err, GB_TOO_LARGE,
                       "the reply is over egress.fetch_max_bytes, which is %" PRIu64
                       ": ask for a part with a Range header",
                       request->reply_bytes_max);
    GB_AUTO_BUFFER clean = {0};
    gb_redact(secret_of(request), &t->held, last, &clean);
    return request->on_body(request->context, t->reply, clean.data, clean.length, t->err);
}

static size_t take_body(const char *data, size_t one, size_t size, void *context)
{
    (void)one;
    transfer *t = context;
    t->redirected = gb_outbound_redirect(t->reply) != NULL;
    if (t->redirected)
        return 0;
    t->body_bytes += size;
    gb_buffer_append(&t->held, data, size);
    t->failed = !pass_body(t, false);
    return t->failed ? 0 : size;
}

static int count_bytes(CURL *handle, curl_infotype type, const char *data, size_t size,
                       void *context)
{
    (void)handle, (void)data;
    gb_outbound_reply *reply = context;
    if (type == CURLINFO_HEADER_OUT || type == CURLINFO_DATA_OUT)
        reply->bytes_sent += size;
    else if (type == CURLINFO_HEADER_IN || type == CURLINFO_DATA_IN)
        reply->bytes_received += size;
    return 0;
}

static void list_headers(transfer *t)
{
    const gb_outbound *request = t->request;
    for (size_t i = 0; i < request->headers.count; i++)
        gb_header_lines_add(&t->headers, request->headers.items[i], "");
    gb_header_lines_add(&t->headers, "Expect:", "");
    if (request->credential && !request->withholds)
        gb_header_lines_add(&t->headers, request->credential->prefix,
                            gb_secret_value_reveal(secret_of(request)));
}

static bool prepare(transfer *t, gb_uplink *uplink)
{
#define SET(option, value) (curl_easy_setopt(t->handle, CURLOPT_##option, value) == CURLE_OK)
    const gb_outbound *request = t->request;
    list_headers(t);
    return gb_uplink_prepare(uplink, t->handle, &t->socket) && SET(URL, request->url->text) &&
           SET(TIMEOUT_MS, (long)GB_MAX(request->deadline - gb_now_ms(), 1)) &&
           SET(XFERINFOFUNCTION, watch_caller) && SET(XFERINFODATA, t) && SET(NOPROGRESS, 0L) &&
           SET(DEBUGFUNCTION, count_bytes) && SET(DEBUGDATA, t->reply) && SET(VERBOSE, 1L) &&
           SET(HEADERFUNCTION, take_header) && SET(HEADERDATA, t) &&
           SET(WRITEFUNCTION, take_body) && SET(WRITEDATA, t) && SET(ACCEPT_ENCODING, "") &&
           SET(USERAGENT, "glovebox/" GB_VERSION) && SET(HTTPHEADER, t->headers) &&
           SET(CUSTOMREQUEST, request->method) &&
           SET(NOBODY, (long)(strcmp(request->method, "HEAD") == 0)) &&
           (!request->body || (SET(POSTFIELDSIZE_LARGE, (curl_off_t)request->body_size) &&
                               SET(POSTFIELDS, request->body)));
#undef SET
}

bool gb_outbound_send(const gb_outbound *request, gb_uplink *uplink, int socket,
                      gb_outbound_reply *reply, gb_error *err)
{
    *reply = (gb_outbound_reply){.headers = json_object()};
    GB_CLEANUP(transfer_release)
    transfer t = {request, reply, err, curl_easy_init(), .socket = socket};
    if (!prepare(&t, uplink))
        return GB_FAIL(err, GB_INTERNAL, "libcurl lacks an option that the guard needs");
    CURLcode code = curl_easy_perform(t.handle);
    if (t.failed)
        return false;
    /* libcurl's longer message can quote the reply, and so the secret. */
    if (code != CURLE_OK && !t.redirected)
        return GB_FAIL(err, GB_FETCH_FAILED, "the request to %s:%u did not complete: %s",
                       request->url->host, request->url->port, curl_easy_strerror(code));
    return gb_outbound_redirect(reply) || pass_body(&t, true);
}
