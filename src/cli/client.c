#include "cli/client.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "cli/endpoint.h"
#include "cli/privilege.h"
#include "config/sections/service.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define REPLY_BYTES_MAX (64 << 20)
#define TRANSFER_BYTES (256L << 10)
#define PROMPT_SECONDS 60
#define USUAL_RETRY_SECONDS 30
#define SECONDS_DIGITS_MAX 9
#define KEPT_BYTES_MAX (1 << 20)

struct gb_client {
    gb_endpoint endpoint;
    CURLM *connections;
    CURL *handle;
    gb_client_watch watch;
    int64_t retry_seconds; /* for one request, in all */
    char detail[CURL_ERROR_SIZE];
};

/* The start of a body, kept for another try. */
typedef struct upload {
    gb_buffer kept;
    bool is_whole;   /* nothing more is to be produced */
    bool overflowed; /* more was produced than is kept */
} upload;

/* One try of a request. */
typedef struct exchange {
    gb_client *client;
    const gb_request *request;
    struct curl_slist *headers;
    upload *upload;
    size_t resent; /* of what it keeps */
    gb_buffer incoming;
    json_t *refusal;
    long status; /* 0 until the reply's headers are complete */
    bool abandoned;
    gb_error *err; /* says why it was abandoned */
} exchange;

static bool start_curl(gb_client *client, gb_error *err)
{
    client->handle = curl_easy_init();
    client->connections = curl_multi_init();
    return (client->handle && client->connections) ||
           GB_FAIL(err, GB_INTERNAL, "cannot start libcurl");
}

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* -1 unless it is a whole number. */
static int64_t read_seconds(const char *text)
{
    size_t digits = strspn(text, "0123456789");
    return digits && digits <= SECONDS_DIGITS_MAX && !text[digits] ? strtol(text, NULL, 10) : -1;
}

bool gb_client_open(const char *url, const char *token, const char *ca_file, gb_client **client,
                    gb_error *err)
{
    GB_AUTO(gb_client) *opened = gb_alloc(sizeof *opened);
    if (!gb_endpoint_parse(url, token, ca_file, &opened->endpoint, err) || !start_curl(opened, err))
        return false;
    const char *seconds = setting("GLOVEBOX_RETRY_SECONDS");
    opened->retry_seconds = seconds ? read_seconds(seconds) : USUAL_RETRY_SECONDS;
    if (opened->retry_seconds < 0)
        return GB_FAIL(err, GB_CONFIGURATION, "GLOVEBOX_RETRY_SECONDS must be a whole number");
    *client = GB_TAKE(opened);
    return true;
}

bool gb_client_has_url(void)
{
    return setting("GLOVEBOX_URL") != NULL;
}

bool gb_client_open_default(gb_client **client, gb_error *err)
{
    const char *url = setting("GLOVEBOX_URL");
    return gb_client_open(url ? url : GB_DEFAULT_LISTEN, setting("GLOVEBOX_TOKEN"),
                          setting("GLOVEBOX_CA_FILE"), client, err) &&
           gb_give_up_root(err);
}

bool gb_client_duplicate(const gb_client *client, gb_client **copy, gb_error *err)
{
    GB_AUTO(gb_client) *made = gb_alloc(sizeof *made);
    gb_endpoint_copy(&client->endpoint, &made->endpoint);
    made->retry_seconds = client->retry_seconds;
    if (!start_curl(made, err))
        return false;
    *copy = GB_TAKE(made);
    return true;
}

void gb_client_free(gb_client *client)
{
    if (!client)
        return;
    curl_easy_cleanup(client->handle);
    curl_multi_cleanup(client->connections);
    gb_endpoint_release(&client->endpoint);
    free(client);
}

void gb_client_set_watch(gb_client *client, const gb_client_watch *watch)
{
    client->watch = watch ? *watch : (gb_client_watch){0};
}

static bool stop(void *context, gb_error *err)
{
    (void)context;
    return GB_FAIL(err, GB_OUTCOME_UNKNOWN, "the request was cancelled");
}

void gb_client_stop_at(gb_client *client, const gb_cancel *cancel)
{
    client->watch = (gb_client_watch){gb_cancel_fd(cancel), .attend = stop};
}

static bool is_accepted(const exchange *x)
{
    return x->status / 100 == 2;
}

/* JSON goes through here too: libcurl would send a body that it holds a second time if a kept
 * connection broke, and so could run a command twice. */
static size_t on_read(char *data, size_t size, size_t count, void *context)
{
    exchange *x = context;
    upload *body = x->upload;
    size_t capacity = size * count, got = GB_MIN(capacity, body->kept.length - x->resent);
    if (got > 0) {
        memcpy(data, body->kept.data + x->resent, got);
        x->resent += got;
    } else if (!body->is_whole) {
        x->abandoned = !x->request->produce(x->request->context, data, capacity, &got, x->err);
        if (x->abandoned)
            return CURL_READFUNC_ABORT;
        body->is_whole = got == 0;
        body->overflowed = body->overflowed || body->kept.length + got > KEPT_BYTES_MAX;
        if (!body->overflowed)
            gb_buffer_append(&body->kept, data, got);
        x->resent = body->kept.length;
    }
    return got;
}

static size_t on_header(char *line, size_t size, size_t count, void *context)
{
    exchange *x = context;
    bool is_last = size * count <= 2 && (line[0] == '\r' || line[0] == '\n');
    if (is_last && x->status < 200) {
        curl_easy_getinfo(x->client->handle, CURLINFO_RESPONSE_CODE, &x->status);
        if (is_accepted(x) && x->request->on_accepted)
            x->abandoned = !x->request->on_accepted(x->request->context, x->err);
    }
    return x->abandoned ? 0 : size * count;
}

static bool take_body(exchange *x, const char *data, size_t size)
{
    if (is_accepted(x) && x->request->consume)
        return x->request->consume(x->request->context, data, size, x->err);
    if (x->incoming.length + size > REPLY_BYTES_MAX)
        return GB_FAIL(x->err, GB_TOO_LARGE, "the server's reply is longer than %d MiB",
                       REPLY_BYTES_MAX >> 20);
    gb_buffer_append(&x->incoming, data, size);
    return true;
}

static size_t on_write(char *data, size_t size, size_t count, void *context)
{
    exchange *x = context;
    x->abandoned = !take_body(x, data, size * count);
    return x->abandoned ? 0 : size * count;
}

static bool prepare(exchange *x)
{
    const gb_request *request = x->request;
    CURL *handle = x->client->handle;
    curl_easy_reset(handle);
    if (request->json || request->produce) {
        curl_off_t size = request->json ? (curl_off_t)x->upload->kept.length : request->upload_size;
        curl_easy_setopt(handle, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(handle, CURLOPT_INFILESIZE_LARGE, size);
        x->headers =
            curl_slist_append(NULL, request->json ? "Content-Type: application/json"
                                                  : "Content-Type: application/octet-stream");
        /* Asking first costs a round trip, and only spares a large upload that is refused. */
        if (size >= 0 && size < TRANSFER_BYTES)
            x->headers = curl_slist_append(x->headers, "Expect:");
    }
    if (request->accept) {
        GB_AUTO_FREE char *accept = gb_format("Accept: %s", request->accept);
        x->headers = curl_slist_append(x->headers, accept);
    }
    for (const char *const *header = request->headers; header && *header; header++)
        x->headers = curl_slist_append(x->headers, *header);
    curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, x->headers);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT, (long)request->timeout_seconds);
    curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, TRANSFER_BYTES);
    curl_easy_setopt(handle, CURLOPT_UPLOAD_BUFFERSIZE, TRANSFER_BYTES);
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, x->client->detail);
    curl_easy_setopt(handle, CURLOPT_READFUNCTION, on_read);
    curl_easy_setopt(handle, CURLOPT_READDATA, x);
    curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(handle, CURLOPT_HEADERDATA, x);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_write);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, x);
    x->client->detail[0] = '\0';
    return gb_endpoint_apply(&x->client->endpoint, request->target, handle);
}

static CURLcode transfer(exchange *x)
{
    gb_client *client = x->client;
    const gb_client_watch *watch = &client->watch;
    CURLMcode fault = curl_multi_add_handle(client->connections, client->handle);
    int running = 1;
    while (!fault && !x->abandoned) {
        fault = curl_multi_perform(client->connections, &running);
        if (fault || !running)
            break;
        struct curl_waitfd extra = {.fd = watch->fd, .events = CURL_WAIT_POLLIN};
        fault = curl_multi_poll(client->connections, &extra, watch->attend ? 1 : 0, 60000, NULL);
        if (extra.revents && watch->attend && !watch->attend(watch->context, x->err))
            x->abandoned = true;
    }
    const CURLMsg *done = curl_multi_info_read(client->connections, &running);
    CURLcode code = done ? done->data.result : CURLE_FAILED_INIT;
    curl_multi_remove_handle(client->connections, client->handle);
    return code;
}

bool gb_client_refusal(const json_t *reply, gb_error *err)
{
    const json_t *error = json_object_get(reply, "error");
    const char *code = gb_json_string(json_object_get(error, "code"));
    const char *message = gb_json_string(json_object_get(error, "message"));
    gb_status status = gb_status_from_name(code ? code : "");
    GB_AUTO_FREE char *shown = gb_printable(message ? message : "the server gave no reason");
    return GB_FAIL(err, status, "%s%s", shown,
                   status == GB_UNAUTHENTICATED ? " (the token comes from GLOVEBOX_TOKEN)" : "");
}

static bool fail_foreign(const gb_client *client, long status, gb_error *err)
{
    return GB_FAIL(err, GB_INTERNAL,
                   "%s answered with HTTP status %ld, but not as Glovebox does: check GLOVEBOX_URL",
                   client->endpoint.url, status);
}

bool gb_client_fail(const gb_client *client, long status, const gb_buffer *text, json_t **body,
                    gb_error *err)
{
    json_auto_t *parsed = NULL;
    if (!gb_json_parse(text->data, text->length, &parsed, err) ||
        !json_is_object(json_object_get(parsed, "error")))
        return fail_foreign(client, status, err);
    *body = GB_TAKE(parsed);
    return gb_client_refusal(*body, err);
}

static void release_exchange(exchange *x)
{
    curl_slist_free_all(x->headers);
    gb_buffer_release(&x->incoming);
    json_decref(x->refusal);
}

static bool try_once(exchange *x, json_t **reply, gb_error *err)
{
    gb_client *client = x->client;
    if (!prepare(x))
        return GB_FAIL(err, GB_INTERNAL, "this libcurl cannot reach %s", client->endpoint.url);
    CURLcode code = transfer(x);
    if (x->abandoned)
        return false;
    /* A refusal may cut an upload short, and then says more than the broken connection does. */
    if (code != CURLE_OK && !(x->status >= 400 && x->incoming.length))
        return gb_endpoint_fail(&client->endpoint, client->handle, code, client->detail, err);
    if (!is_accepted(x))
        return gb_client_fail(client, x->status, &x->incoming, &x->refusal, err);
    return !reply || gb_json_parse(x->incoming.data, x->incoming.length, reply, err) ||
           fail_foreign(client, x->status, err);
}

int64_t gb_retry_delay(long status, const char *retry_after, const json_t *body)
{
    if ((status != 429 && status != 503) || !retry_after ||
        !json_is_true(json_object_get(json_object_get(body, "error"), "retryable")))
        return -1;
    int64_t delay = read_seconds(retry_after);
    time_t date = delay < 0 ? curl_getdate(retry_after, NULL) : 0;
    /* A second at least, so that no server can make us spin. */
    return date < 0 ? -1 : GB_MAX(delay < 0 ? date - time(NULL) : delay, 1);
}

bool gb_client_wait(gb_client *client, int fd, short events, int64_t deadline, gb_error *err)
{
    const gb_client_watch *watch = &client->watch;
    for (;;) {
        struct pollfd watched[] = {{fd, events, 0}, {watch->attend ? watch->fd : -1, POLLIN, 0}};
        poll(watched, GB_COUNT(watched), gb_poll_timeout(deadline));
        if (watched[1].revents && watch->attend && !watch->attend(watch->context, err))
            return false;
        if (watched[0].revents || gb_now_ms() >= deadline)
            return true;
    }
}

bool gb_client_back_off(gb_client *client, int64_t delay, int64_t *waited, gb_error *err)
{
    if (delay < 0)
        return false;
    if (*waited + delay > client->retry_seconds) {
        size_t used = strlen(err->message);
        snprintf(err->message + used, sizeof err->message - used, " (try again in %" PRId64 " s)",
                 delay);
        return false;
    }
    if (!*waited && isatty(STDERR_FILENO))
        fprintf(stderr, "glovebox: waiting for the server: %s\n", err->message);
    *waited += delay;
    return gb_client_wait(client, -1, 0, gb_now_ms() + delay * 1000, err);
}

static void release_upload(upload *body)
{
    gb_buffer_release(&body->kept);
}

bool gb_client_send(gb_client *client, const gb_request *request, json_t **reply, gb_error *err)
{
    GB_CLEANUP(release_upload) upload body = {.is_whole = !request->produce};
    if (request->json)
        gb_json_append(&body.kept, request->json);
    for (int64_t waited = 0;;) {
        GB_CLEANUP(release_exchange) exchange x = {client, request, .upload = &body, .err = err};
        if (try_once(&x, reply, err))
            return true;
        int64_t delay =
            gb_retry_delay(x.status, gb_client_header(client, "Retry-After"), x.refusal);
        if (!body.overflowed && gb_client_back_off(client, delay, &waited, err))
            continue;
        if (request->refusal)
            *request->refusal = GB_TAKE(x.refusal);
        return false;
    }
}

const gb_endpoint *gb_client_endpoint(const gb_client *client)
{
    return &client->endpoint;
}

bool gb_client_get(gb_client *client, const char *target, json_t **reply, gb_error *err)
{
    const gb_request request = {"GET", target, .timeout_seconds = PROMPT_SECONDS};
    return gb_client_send(client, &request, reply, err);
}

bool gb_client_post(gb_client *client, const char *target, const json_t *body, json_t **reply,
                    gb_error *err)
{
    json_auto_t *empty = json_object();
    const gb_request request = {"POST", target, .timeout_seconds = PROMPT_SECONDS,
                                .json = body ? body : empty};
    return gb_client_send(client, &request, reply, err);
}

const char *gb_client_header(gb_client *client, const char *name)
{
    struct curl_header *header;
    return curl_easy_header(client->handle, name, 0, CURLH_HEADER, -1, &header) ? NULL
                                                                                : header->value;
}

void gb_append_url_encoded(gb_buffer *target, const char *text)
{
    char *encoded = curl_easy_escape(NULL, text, 0);
    if (!encoded)
        abort();
    gb_buffer_append_text(target, encoded);
    curl_free(encoded);
}
