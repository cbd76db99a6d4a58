/* Replies, and the one place where an error becomes an HTTP status. */
#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "worker/calls/failure.h"
#include "worker/fronts/http/exchange.h"

#include <string.h>

#define STREAM_BLOCK_BYTES (128 * 1024)

static const gb_metric failures = {"glovebox_request_failures_total", GB_COUNTER,
                                   "Requests that were answered with an error.", "code"};

/* Any other is a 500. */
static const unsigned statuses[] = {
    [GB_TOOL_VALIDATION] = 400,    [GB_WORKSPACE_ESCAPE] = 400,   [GB_BAD_REQUEST] = 400,
    [GB_UNAUTHENTICATED] = 401,    [GB_FORBIDDEN] = 403,          [GB_POLICY_DENIED] = 403,
    [GB_NOT_FOUND] = 404,          [GB_LEASE_LOST] = 409,         [GB_RUN_NOT_ACTIVE] = 409,
    [GB_APPROVAL_REQUIRED] = 409,  [GB_WORKSPACE_LOST] = 410,     [GB_TOO_LARGE] = 413,
    [GB_EXECUTION_REJECTED] = 422, [GB_ARTIFACT_INTEGRITY] = 422, [GB_CREDENTIAL_UNAVAILABLE] = 422,
    [GB_OUTCOME_UNKNOWN] = 502,    [GB_FETCH_FAILED] = 502,       [GB_EXECUTION_UNAVAILABLE] = 503,
    [GB_STORE_UNAVAILABLE] = 503,  [GB_QUOTA_EXCEEDED] = 507,
};

void gb_reply_header(gb_http_request *request, const char *name, const char *value)
{
    MHD_add_response_header(((gb_exchange *)request)->response, name, value);
}

static bool set_response(gb_http_request *request, const char *type, struct MHD_Response *response)
{
    if (!response)
        abort(); /* out of memory */
    ((gb_exchange *)request)->response = response;
    gb_reply_header(request, "Content-Type", type);
    gb_reply_header(request, "X-Content-Type-Options", "nosniff");
    gb_reply_header(request, "Cache-Control", "no-store");
    return true;
}

bool gb_reply_bytes(gb_http_request *request, const char *type, gb_buffer *body)
{
    gb_exchange *exchange = (gb_exchange *)request;
    size_t size = body->length;
    exchange->hurried = !gb_quotas_hold_reply(request->worker->quotas, request->principal.tenant_id,
                                              size, &exchange->unread);
    return set_response(
        request, type,
        MHD_create_response_from_buffer(size, gb_buffer_take(body), MHD_RESPMEM_MUST_FREE));
}

bool gb_reply_json(gb_http_request *request, json_t *body)
{
    gb_buffer text = {0};
    gb_json_append(&text, body);
    gb_buffer_append_text(&text, "\n");
    json_decref(body);
    return gb_reply_bytes(request, "application/json", &text);
}

static ssize_t read_stream(void *context, uint64_t position, char *data, size_t capacity)
{
    (void)position;
    gb_exchange *exchange = context;
    size_t got = 0;
    gb_error err;
    exchange->peer->deadline = GB_NEVER;
    bool good = exchange->read(exchange->request.state, data, capacity, &got, &err);
    exchange->peer->deadline = gb_now_ms() + exchange->request.stall_timeout_ms;
    if (good)
        return got ? (ssize_t)got : MHD_CONTENT_READER_END_OF_STREAM;
    exchange->failure = err;
    return MHD_CONTENT_READER_END_WITH_ERROR;
}

bool gb_reply_stream(gb_http_request *request, const char *type, uint64_t size,
                     gb_reply_reader *read)
{
    ((gb_exchange *)request)->read = read;
    return set_response(
        request, type,
        MHD_create_response_from_callback(size, STREAM_BLOCK_BYTES, read_stream, request, NULL));
}

static unsigned status_of(const gb_error *err)
{
    unsigned status = err->status < GB_COUNT(statuses) ? statuses[err->status] : 0;
    return status ? status : MHD_HTTP_INTERNAL_SERVER_ERROR;
}

static unsigned reply_with_failure(gb_exchange *exchange)
{
    gb_http_request *request = &exchange->request;
    const gb_error *err = &exchange->failure;
    if (exchange->dialect)
        return exchange->dialect->reply_failure(request, err);
    unsigned status = status_of(err);
    gb_reply_json(request, gb_failure_json(err, request->details));
    if (exchange->allowed.length) {
        status = MHD_HTTP_METHOD_NOT_ALLOWED;
        gb_reply_header(request, "Allow", exchange->allowed.data);
    } else if (status == MHD_HTTP_UNAUTHORIZED) {
        gb_reply_header(request, "WWW-Authenticate", "Bearer");
    } else if (status == MHD_HTTP_SERVICE_UNAVAILABLE) {
        gb_reply_header(request, "Retry-After", "1");
    }
    return status;
}

/* A refusal's message is left out, since it may quote what the caller sent. */
static void record_failure(const gb_exchange *exchange, unsigned status)
{
    const gb_http_request *request = &exchange->request;
    const char *code = gb_failure_code(exchange->failure.status), *run_id = request->parameters[0];
    bool on_run = gb_is_id(run_id) && strstr(request->route->path, "{run}");
    unsigned meant = exchange->dialect ? status_of(&exchange->failure) : status;
    bool ours = meant >= MHD_HTTP_INTERNAL_SERVER_ERROR;
    gb_metric_add(request->worker->metrics, &failures, code, 1);
    bool refused = meant == MHD_HTTP_SERVICE_UNAVAILABLE;
    if ((refused || !ours) &&
        !gb_quotas_take_record(request->worker->quotas, request->principal.tenant_id,
                               refused ? GB_RECORD_LOGGED_REFUSAL : GB_RECORD_LOGGED_FAILURE))
        return;
    GB_LOG(ours ? GB_WARNING : GB_INFO, "request.failed",
           GB_TEXT("tenant", request->principal.tenant_id), GB_TEXT("run", on_run ? run_id : NULL),
           GB_TEXT("route", request->route ? request->route->name : NULL),
           GB_NUMBER("status", status), GB_TEXT("code", code),
           GB_TEXT("message", ours ? exchange->failure.message : NULL));
}

bool gb_exchange_send(gb_exchange *exchange)
{
    if (exchange->upgrade) {
        if (exchange->failure.status)
            record_failure(exchange, MHD_HTTP_SWITCHING_PROTOCOLS);
        gb_exchange_end_upgrade(exchange);
        return false;
    }
    unsigned status;
    if (exchange->failure.status) {
        status = reply_with_failure(exchange);
        record_failure(exchange, status);
    } else if (exchange->request.status) {
        status = exchange->request.status;
    } else {
        status = exchange->request.route->status ? exchange->request.route->status : MHD_HTTP_OK;
    }
    struct MHD_Response *response = GB_TAKE(exchange->response);
    exchange->peer->deadline =
        gb_now_ms() + (exchange->hurried ? GB_EXCESS_REPLY_MS : exchange->request.stall_timeout_ms);
    bool queued = MHD_queue_response(exchange->peer->handle, status, response) == MHD_YES;
    MHD_destroy_response(response);
    return queued;
}
