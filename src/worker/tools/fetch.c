#include "base/clock.h"
#include "base/error.h"
#include "egress/head.h"
#include "worker/calls/tool.h"
#include "worker/common/artifacts.h"
#include "worker/egress/boundary.h"
#include "worker/egress/consent.h"
#include "worker/egress/download.h"
#include "worker/egress/guard.h"
#include "worker/egress/journal.h"

#include <string.h>

#define HEADERS_MAX 64
#define HEADER_BYTES_MAX 8192

static bool check_url(const gb_config *config, const json_t *text, gb_error *err)
{
    (void)config;
    GB_AUTO_URL url = {0};
    return gb_url_read(NULL, json_string_value(text), &url, err);
}

static bool check_headers(const gb_config *config, const json_t *headers, gb_error *err)
{
    (void)config;
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)headers, name, value)
    {
        if (strlen(name) > HEADER_BYTES_MAX || !gb_is_http_token(name, strlen(name)) ||
            !gb_is_http_value(json_string_value(value), json_string_length(value)))
            return GB_FAIL(err, GB_TOOL_VALIDATION,
                           "header \"%.80s\" needs a name such as Accept, and a value on one line",
                           name);
        if (gb_is_transfer_field(name))
            return GB_FAIL(err, GB_TOOL_VALIDATION,
                           "header %.80s follows from the URL and the body: leave it out", name);
    }
    return true;
}

static const char *const methods[] = {"GET",   "HEAD",   "POST",    "PUT",
                                      "PATCH", "DELETE", "OPTIONS", NULL};

static const gb_field argument_fields[] = {
    {"url", GB_STRING, .about = "An http or https URL on a host that the operator allows.",
     .audited = true, .check = check_url},
    {"method", GB_STRING, .about = "GET by default, or POST when there is a body.",
     .optional = true, .audited = true, .choices = methods},
    {"headers", GB_OBJECT, .example = "{\"Accept\": \"application/json\"}", .optional = true,
     .maximum = HEADERS_MAX,
     .element = &(const gb_field){.type = GB_STRING, .maximum = HEADER_BYTES_MAX},
     .check = check_headers},
    {"body", GB_STRING, .about = "Set a Content-Type header too.", .optional = true,
     .any_bytes = true},
    {"credential", GB_STRING, .about = "A secret to attach by name, unseen.", .optional = true,
     .audited = true, .maximum = GB_ID_SIZE - 1},
    GB_APPROVAL_ID_FIELD,
    {0},
};

static const gb_field result_fields[] = {
    {"status", GB_INTEGER, .about = "Of the last reply. A 404 or a 500 is a result too."},
    {"url", GB_STRING, .about = "After any redirects."},
    {"headers", GB_OBJECT, .about = "By lower-case name.",
     .element = &(const gb_field){.type = GB_STRING}},
    {"body", GB_STRING, .about = "Null if it is not text.", .nullable = true},
    {"body_truncated", .type = GB_BOOLEAN},
    {"byte_count", GB_INTEGER, .about = "Of the whole body, decompressed."},
    {"artifact", GB_OBJECT, .about = "The whole body, if that is large or is not UTF-8 text.",
     .nullable = true, .members = (const gb_field[]){GB_ARTIFACT_REF_FIELDS, {0}}},
    GB_TRUST_FIELD,
    {0},
};

/* What a request borrows. */
typedef struct draft {
    gb_outbound request;
    gb_url url;
    gb_credential credential;
    gb_guard guard;
} draft;

static void draft_release(draft *d)
{
    gb_strings_release(&d->request.headers);
    gb_url_release(&d->url);
    gb_credential_release(&d->credential);
    gb_destination_list_release(&d->guard.rule.allowed);
}

static bool attach_credential(const gb_run_call *call, const char *name, draft *d, gb_error *err)
{
    d->request.credential = &d->credential;
    return gb_vault_find(call->worker->boundary->vault, call->run.tenant_id, name, &d->credential,
                         err) &&
           gb_guard_check_credential(&d->credential, &d->url, d->request.method, err);
}

static bool add_headers(json_t *headers, draft *d, gb_error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach(headers, name, value)
    {
        const char *text = json_string_value(value);
        text += strspn(text, " \t");
        /* libcurl reads "Name:" as an order to leave the header out, and "Name;" as an empty one.
         */
        gb_strings_adopt(&d->request.headers, gb_format("%s%s%s", name, *text ? ": " : ";", text));
        if (d->credential.prefix && strncasecmp(d->credential.prefix, name, strlen(name)) == 0 &&
            d->credential.prefix[strlen(name)] == ':')
            return GB_FAIL(err, GB_TOOL_VALIDATION,
                           "the credential goes in header %s: leave that out", name);
    }
    return true;
}

static bool compose(const gb_run_call *call, const json_t *arguments, draft *d, gb_error *err)
{
    const json_t *body = json_object_get(arguments, "body");
    const char *method = gb_member_text(arguments, "method");
    const char *credential = gb_member_text(arguments, "credential");
    d->request = (gb_outbound){.url = &d->url,
                               .method = method ? method
                                         : body ? "POST"
                                                : "GET",
                               .body = json_string_value(body),
                               .body_size = json_string_length(body),
                               .cancel = call->caller.cancel};
    /* Many servers refuse a POST, PUT or PATCH that states no length. */
    if (!body && d->request.method[0] == 'P')
        d->request.body = "";
    if (body && strcmp(d->request.method, "HEAD") == 0)
        return GB_FAIL(err, GB_TOOL_VALIDATION, "a HEAD request has no body: leave it out");
    return gb_url_read(NULL, gb_member_text(arguments, "url"), &d->url, err) &&
           (!credential || attach_credential(call, credential, d, err)) &&
           add_headers(json_object_get(arguments, "headers"), d, err);
}

static bool fetch(gb_run_call *call, const gb_guard *guard, gb_outbound request, json_t **result,
                  gb_error *err)
{
    GB_AUTO_URL last = {0};
    GB_AUTO_DOWNLOAD download = {call, .url = &last};
    GB_CLEANUP(gb_outbound_reply_release) gb_outbound_reply reply = {0};
    request.on_body = gb_download_take;
    request.context = &download;
    if (!gb_guard_fetch(guard, &request, &last, &reply, err))
        return false;
    json_auto_t *made =
        json_pack("{s:i, s:o, s:O}", "status", (int)reply.status, "url",
                  gb_json_text(last.text, strlen(last.text)), "headers", reply.headers);
    if (!gb_download_finish(&download, &reply, made, err))
        return false;
    *result = GB_TAKE(made);
    return true;
}

/* Goes by the operator's present settings, and starts the request's time. It uses no network. */
static bool prepare(gb_journal *journal, const json_t *arguments, draft *d, gb_error *err)
{
    const gb_run_call *call = journal->call;
    gb_boundary *boundary = call->worker->boundary;
    GB_AUTO_SETTINGS settings = gb_boundary_settings(boundary, call->run.tenant_id);
    d->guard = (gb_guard){{.allowed = gb_egress_granted(&settings.policy, GB_GRANT_NETWORK)},
                          boundary->uplink,
                          journal};
    if (!compose(call, arguments, d, err))
        return false;
    d->request.deadline = gb_now_ms() + (int64_t)settings.fetch_timeout_seconds * 1000;
    d->request.reply_bytes_max = settings.fetch_max_bytes;
    return gb_guard_screen(&d->guard, &d->url, err);
}

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    GB_AUTO_JOURNAL journal = {.call = call};
    GB_CLEANUP(draft_release) draft asked = {0};
    GB_CLEANUP(draft_release) draft sent = {0};
    /* Nobody is asked to approve a URL that would be refused anyway. Consent may take an hour, so
     * the request is prepared again after it. */
    bool sound = prepare(&journal, arguments, &asked, err);
    GB_AUTO_CONSENT consent = {GB_GRANT_NETWORK, .host = asked.url.host, .port = asked.url.port};
    if (sound && gb_consent_seek(call, arguments, &consent, err) &&
        prepare(&journal, arguments, &sent, err) && gb_consent_spend(call, &consent, err) &&
        fetch(call, &sent.guard, sent.request, result, err))
        return true;
    if (journal.refused)
        json_object_set(call->caller.details, "egress_refused", journal.refused);
    /* The host may have acted on the request, so the error must not invite a retry. */
    if (journal.count && err->status == GB_STORE_UNAVAILABLE)
        err->status = GB_FETCH_FAILED;
    return false;
}

const gb_tool gb_tool_fetch = {
    .name = "http.fetch",
    .description =
        "Makes one HTTP request from outside the sandbox, and follows redirects among the allowed "
        "hosts. A large or binary body comes back as an artifact. It may need an approval.",
    .scope = GB_SCOPE_HTTP_FETCH,
    .side_effect = "SANDBOX_NETWORK",
    .risk = "HIGH",
    .idempotency = "NON_IDEMPOTENT",
    .arguments = argument_fields,
    .result = result_fields,
    .run = run,
};
