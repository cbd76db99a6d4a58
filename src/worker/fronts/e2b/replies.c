#include "worker/fronts/e2b/replies.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "worker/fronts/e2b/parse.h"
#include "worker/runs/keeping.h"

#include <string.h>

#define END_FLAG 2
#define GONE 502
#define TIMEOUT_MS_MAX (INT64_C(366) * 24 * 3600 * 1000)
#define REFUSALS_SHOWN 5

typedef struct translation {
    unsigned status;
    const char *code; /* Connect's */
} translation;

/* Any other is a 500. A sandbox's clients take `unavailable` to mean that it is gone. */
static const translation translations[] = {
    [GB_BAD_REQUEST] = {400, "invalid_argument"},
    [GB_TOOL_VALIDATION] = {400, "invalid_argument"},
    [GB_WORKSPACE_ESCAPE] = {400, "invalid_argument"},
    [GB_EXECUTION_REJECTED] = {400, "invalid_argument"},
    [GB_UNAUTHENTICATED] = {401, "unauthenticated"},
    [GB_FORBIDDEN] = {403, "permission_denied"},
    [GB_POLICY_DENIED] = {403, "permission_denied"},
    [GB_APPROVAL_REQUIRED] = {403, "permission_denied"},
    [GB_NOT_FOUND] = {404, "not_found"},
    [GB_LEASE_LOST] = {409, "unavailable"},
    [GB_RUN_NOT_ACTIVE] = {409, "unavailable"},
    [GB_TOO_LARGE] = {413, "out_of_range"},
    [GB_EXECUTION_UNAVAILABLE] = {429, "resource_exhausted"},
    [GB_STORE_UNAVAILABLE] = {503, "resource_exhausted"},
    [GB_QUOTA_EXCEEDED] = {507, "failed_precondition"},
};

static bool is_retryable(const gb_error *err)
{
    return err->status == GB_EXECUTION_UNAVAILABLE || err->status == GB_STORE_UNAVAILABLE;
}

static bool is_gone(const gb_http_request *request, const gb_error *err)
{
    return request->context && (err->status == GB_LEASE_LOST || err->status == GB_RUN_NOT_ACTIVE);
}

static translation translate(const gb_http_request *request, const gb_error *err)
{
    translation found = {500, "internal"};
    if (err->status < GB_COUNT(translations) && translations[err->status].code)
        found = translations[err->status];
    const char *code = gb_member_text(request->details, "code");
    return (translation){is_gone(request, err) ? GONE : found.status, code ? code : found.code};
}

/* Clients look for the words "was not found". */
char *gb_e2b_failure_message(const gb_http_request *request, const gb_error *err)
{
    if (!is_gone(request, err))
        return gb_copy_string(err->message);
    const gb_e2b_sandbox *sandbox = gb_e2b_sandbox_of(request);
    GB_AUTO_E2B_SANDBOX now = {0};
    bool is_paused =
        gb_e2b_read(request->worker->db, NULL, GB_E2B_BY_ID, sandbox->id, &now, &(gb_error){0}) &&
        now.state != GB_E2B_ENDED;
    return gb_format("the sandbox was not found: %s",
                     is_paused ? "it was paused, and connecting to it resumes it"
                               : "the sandbox was killed or reached its end of life");
}

/* Takes the code. */
static json_t *describe(const gb_http_request *request, const gb_error *err, json_t *code)
{
    GB_AUTO_FREE char *message = gb_e2b_failure_message(request, err);
    return json_pack("{s:o, s:o}", "code", code, "message", gb_json_text(message, strlen(message)));
}

/* Takes the message. */
static void append_envelope(gb_buffer *bytes, char flags, json_t *message)
{
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, message);
    json_decref(message);
    uint32_t size = htobe32((uint32_t)text.length);
    gb_buffer_append(bytes, &flags, 1);
    gb_buffer_append(bytes, &size, sizeof size);
    gb_buffer_append(bytes, text.data, text.length);
}

static json_t *describe_end(const gb_http_request *request, const gb_error *err)
{
    return json_pack("{s:o}", "error",
                     describe(request, err, json_string(translate(request, err).code)));
}

static bool replies_in(const gb_route *route, const char *type)
{
    return route && route->credential == GB_E2B_ENVD && route->reply_type &&
           strcmp(route->reply_type, type) == 0;
}

unsigned gb_e2b_reply_failure(gb_http_request *request, const gb_error *err)
{
    translation as = translate(request, err);
    bool is_stream = replies_in(request->route, GB_E2B_STREAM);
    /* Connect's clients read the message of a stream's error only from its last envelope. */
    if (is_stream && *request->principal.tenant_id) {
        gb_buffer bytes = {0};
        append_envelope(&bytes, END_FLAG, describe_end(request, err));
        gb_reply_bytes(request, GB_E2B_STREAM, &bytes);
        return 200;
    }
    bool is_method = is_stream || replies_in(request->route, GB_E2B_UNARY);
    gb_reply_json(request, describe(request, err,
                                    is_method ? json_string(as.code) : json_integer(as.status)));
    if (is_retryable(err))
        gb_reply_header(request, "Retry-After", "1");
    else
        gb_reply_header(request, "Should-Retry", "false");
    return as.status;
}

bool gb_e2b_fail_as(gb_http_request *request, const char *code)
{
    json_object_set_new(request->details, "code", json_string(code));
    return false;
}

bool gb_e2b_fail_after_acting(gb_error *err)
{
    if (is_retryable(err))
        err->status = GB_OUTCOME_UNKNOWN;
    return false;
}

bool gb_e2b_reply_empty(gb_http_request *request)
{
    request->status = 204;
    return gb_reply_bytes(request, "application/json", &(gb_buffer){0});
}

static bool send_envelope(gb_event_stream *stream, char flags, json_t *message)
{
    GB_AUTO_BUFFER bytes = {0};
    append_envelope(&bytes, flags, message);
    return gb_event_stream_write(stream, &bytes);
}

bool gb_e2b_send(gb_event_stream *stream, json_t *message)
{
    return send_envelope(stream, 0, message);
}

bool gb_e2b_send_end(gb_event_stream *stream)
{
    return send_envelope(stream, END_FLAG, json_object());
}

bool gb_e2b_reply_empty_stream(gb_http_request *request)
{
    gb_buffer bytes = {0};
    append_envelope(&bytes, 0, json_object());
    append_envelope(&bytes, END_FLAG, json_object());
    return gb_reply_bytes(request, GB_E2B_STREAM, &bytes);
}

static void end_with_failure(gb_http_request *request, gb_event_stream *stream, const gb_error *err)
{
    gb_error shown = *err;
    gb_e2b_fail_after_acting(&shown);
    if (gb_now_ms() >= ((const gb_e2b_context *)request->context)->deadline) {
        gb_error_set(&shown, GB_EXECUTION_REJECTED, "the request's TIMEOUT has passed");
        gb_e2b_fail_as(request, "deadline_exceeded");
    }
    send_envelope(stream, END_FLAG, describe_end(request, &shown));
}

bool gb_e2b_read_message(gb_http_request *request, const gb_field *fields, const char *text,
                         size_t size, json_t **message, gb_error *err)
{
    if (!gb_parse_request(text, size, message, err))
        return false;
    gb_schema_drop_unknown(fields, *message);
    return gb_schema_validate(request->worker->config, fields, *message, GB_BAD_REQUEST, err);
}

static bool read_deadline(gb_http_request *request, int64_t *deadline, gb_error *err)
{
    const char *text = gb_http_header(request, "Connect-Timeout-Ms");
    if (!text)
        return true;
    char *end;
    int64_t timeout_ms = strtoll(text, &end, 10);
    if (*end || timeout_ms < 0)
        return GB_FAIL(err, GB_BAD_REQUEST, "Connect-Timeout-Ms must be a number");
    if (timeout_ms)
        *deadline = gb_now_ms() + GB_MIN(timeout_ms, TIMEOUT_MS_MAX);
    return true;
}

bool gb_e2b_reply_stream(gb_http_request *request, gb_event_producer *produce, gb_error *err)
{
    static const char of_processes[] = "\0\0\0\0\x1a{\"event\":{\"keepalive\":{}}}";
    static const char of_files[] = "\0\0\0\0\x10{\"keepalive\":{}}";
    static const gb_stream_format formats[] = {
        {GB_E2B_STREAM, of_processes, sizeof of_processes - 1, .fail = end_with_failure},
        {GB_E2B_STREAM, of_files, sizeof of_files - 1, .fail = end_with_failure},
    };
    gb_e2b_context *context = request->context;
    gb_buffer *text = request->text;
    gb_e2b_piece message;
    if (!gb_e2b_take_envelope(text, text->length, &message, err))
        return false;
    if (!message.data || text->length)
        return GB_FAIL(err, GB_BAD_REQUEST, "the body must be one whole envelope");
    /* A client may pause over the output for as long as a command can run. */
    request->stall_timeout_ms +=
        (int64_t)request->worker->config->sandbox.ceilings.wall_clock_seconds * 1000;
    bool is_of_files = gb_starts_with(request->route->path, "/filesystem.");
    return gb_e2b_read_message(request, request->route->body, message.data, message.size,
                               &request->body, err) &&
           read_deadline(request, &context->deadline, err) &&
           gb_reply_messages(request, &formats[is_of_files], context->deadline, produce, err);
}

char *gb_e2b_describe_kill(const json_t *result)
{
    static const char *const causes[][2] = {
        {"TIMEOUT", "it ran for longer than it may"},
        {"MEMORY", "the sandbox ran out of memory"},
        {"PIDS", "the sandbox had too many processes"},
        {"DISK", "the sandbox's disk is full"},
        {"OUTPUT_LIMIT", "it wrote too much"},
        {"EXPIRED", "the sandbox reached its hard cap"},
        {"SERVICE_SHUTDOWN", "the server is stopping"},
    };
    const char *reason = gb_member_text(result, "killed_by"), *cause = "it was cancelled";
    if (!reason)
        return NULL;
    for (size_t i = 0; i < GB_COUNT(causes); i++)
        if (strcmp(causes[i][0], reason) == 0)
            cause = causes[i][1];
    return gb_format("killed by Glovebox (%s): %s", reason, cause);
}

/* A restore that lost nothing is no news to a client that asked for it, or that need not know. */
char *gb_e2b_describe_events(const json_t *result, bool with_refusals)
{
    gb_buffer lines = {0};
    const json_t *events = json_object_get(result, "sandbox_events");
    for (size_t i = 0; i < json_array_size(events); i++) {
        const char *message = gb_member_text(json_array_get(events, i), "message");
        if (gb_keep_tells_of_loss(message))
            gb_buffer_printf(&lines, "glovebox: %s\n", message);
    }
    const json_t *refusals = with_refusals ? json_object_get(result, "egress_refused") : NULL;
    for (size_t i = 0; i < GB_MIN(json_array_size(refusals), REFUSALS_SHOWN); i++) {
        const json_t *refusal = json_array_get(refusals, i);
        gb_buffer_printf(&lines, "glovebox: refused %s:%u (%s)\n", gb_member_text(refusal, "host"),
                         (unsigned)gb_member_number(refusal, "port", 0),
                         gb_member_text(refusal, "reason"));
    }
    return gb_buffer_take(&lines);
}
