#include "worker/egress/broker/request.h"

#include "base/log.h"
#include "base/text.h"
#include "egress/head.h"
#include "worker/egress/broker/body.h"
#include "worker/egress/broker/mirror.h"
#include "worker/egress/header_lines.h"
#include "worker/egress/journal.h"
#include "worker/egress/redactor.h"
#include "worker/egress/request_path.h"
#include "worker/egress/url.h"

#include <ctype.h>
#include <stdatomic.h>
#include <string.h>

#define METHOD_LENGTH_MAX 32
#define OWN_PLACES 0x80000000U /* in a call's record, beside those of its proxy */

static const gb_metric requests = {"glovebox_broker_requests_total", GB_COUNTER,
                                   "Requests that the broker sent on.", "kind"};

/* Besides those of gb_is_transfer_field. Most would have a server act on another method, path or
 * host than the one that was checked. */
static const char *const unsent_fields[] = {
    "Accept-Encoding",
    "Expect",
    "Forwarded",
    "HTTP2-Settings",
    "TE",
    "Trailer",
    "X-Forwarded-Host",
    "X-HTTP-Method",
    "X-HTTP-Method-Override",
    "X-Method-Override",
    "X-Original-URL",
    "X-Rewrite-URL",
    NULL,
};

struct gb_broker_request {
    gb_broker_client *client;
    char *method, *path, *url;
    gb_reason reason;
    gb_mirror_views mirrors;
    gb_strings secrets;    /* that the host could echo */
    gb_buffer credentials; /* the names of those that were added */
    gb_journal_detail detail;
    bool recorded;
    gb_transfer transfer;
    gb_broker_reply reply;
    gb_reply_body body;
};

void gb_broker_client_release(gb_broker_client *client)
{
    curl_multi_cleanup(client->pool);
    gb_cancel_free(client->abandoned);
}

static gb_decision_origin origin_of(const gb_broker_grant *grant)
{
    return (gb_decision_origin){grant->tenant_id, grant->run_id, grant->call_id, grant->tool};
}

static bool log_unstored(const gb_broker_grant *grant, const gb_error *err)
{
    GB_LOG(GB_ERROR, "egress.not_stored", GB_TEXT("call", grant->call_id),
           GB_TEXT("message", err->message));
    return false;
}

static bool record(const gb_broker_client *client, gb_reason reason,
                   const gb_journal_detail *detail)
{
    static atomic_uint count;
    const gb_broker_context *context = client->context;
    gb_decision_origin origin = origin_of(context->grant);
    gb_egress_decision decision = client->dialled;
    GB_SET_STRING(decision.host, client->host);
    decision.port = client->port;
    gb_rule_conclude(&(gb_rule){0}, reason, &decision);
    gb_error err;
    return gb_journal_store(context->db, context->metrics, &origin, OWN_PLACES | count++, &decision,
                            detail, &err) ||
           log_unstored(context->grant, &err);
}

static char *explain(const gb_broker_client *client, gb_reason reason)
{
    return gb_format("Glovebox refused a request%s%s (%s): %s.\n", *client->host ? " to " : "",
                     client->host, gb_reasons[reason].name, gb_reasons[reason].explanation);
}

char *gb_broker_refuse(gb_broker_client *client, gb_reason reason)
{
    record(client, reason, NULL);
    return explain(client, reason);
}

static int dial(void *context)
{
    gb_broker_request *self = context;
    gb_broker_client *client = self->client;
    gb_uplink *uplink = client->context->boundary->uplink;
    gb_rule rule = {.allowed = client->context->grant->order.hosts};
    int socket = -1;
    self->reason =
        client->mirrored
            ? gb_mirror_connect(uplink, client->context->resolver, &self->mirrors.items[0].mirror,
                                client->abandoned, &client->dialled, &socket)
            : gb_uplink_connect(uplink, rule, client->host, client->port, client->abandoned,
                                &client->dialled, &socket);
    return socket;
}

static bool record_before_sending(void *context)
{
    gb_broker_request *self = context;
    if (self->recorded)
        return true;
    self->recorded = record(self->client, GB_REASON_ALLOWED, &self->detail);
    if (self->recorded)
        gb_metric_add(self->client->context->metrics, &requests,
                      self->client->mirrored    ? "mirror"
                      : self->detail.credential ? "credential"
                                                : "plain",
                      1);
    else
        self->reason = GB_REASON_NOT_RECORDED;
    return self->recorded;
}

/* Some servers read _ as -. */
static bool is_same_name(const char *name, const char *other)
{
    for (; *name && *other; name++, other++)
        if (tolower(*name == '_' ? '-' : *name) != tolower(*other == '_' ? '-' : *other))
            return false;
    return *name == *other;
}

static bool is_among(const char *const *names, const char *name)
{
    while (*names && !is_same_name(*names, name))
        names++;
    return *names;
}

/* `taken` has the names of the fields that hold a credential. The first for a field wins. */
static void attach(gb_broker_request *self, const gb_credential *credential, const char *path,
                   gb_strings *taken)
{
    const char *secret = gb_secret_value_reveal(credential->secret);
    GB_AUTO_FREE char *field = gb_copy_bytes(credential->prefix, strcspn(credential->prefix, ":"));
    gb_strings_add(&self->secrets, secret);
    if (!gb_credential_covers(credential, self->method, path) ||
        is_among(gb_strings_vector(taken), field))
        return;
    gb_strings_add(taken, field);
    gb_header_lines_add(&self->transfer.lines, credential->prefix, secret);
    gb_buffer_printf(&self->credentials, "%s%s", self->credentials.length ? "," : "",
                     credential->name);
    self->detail.credential = self->credentials.data;
}

/* The vault is asked each time, so a reload applies to processes that are running. */
static gb_reason address_host(gb_broker_request *self, gb_strings *taken)
{
    const gb_broker_client *client = self->client;
    const gb_broker_grant *grant = client->context->grant;
    for (size_t i = 0; i < grant->credentials.count; i++) {
        GB_AUTO_CREDENTIAL credential = {0};
        gb_error withdrawn;
        if (gb_vault_find(client->context->boundary->vault, grant->tenant_id,
                          grant->credentials.items[i], &credential, &withdrawn) &&
            credential.sandbox && gb_credential_is_for(&credential, client->host))
            attach(self, &credential, self->path, taken);
    }
    self->url = gb_format("https://%s:%u", client->host, client->port);
    return self->secrets.count ? GB_REASON_ALLOWED : GB_REASON_CREDENTIAL_UNAVAILABLE;
}

static gb_reason address_mirror(gb_broker_request *self, gb_strings *taken)
{
    const gb_broker_client *client = self->client;
    const gb_broker_context *context = client->context;
    GB_AUTO_TENANT_SETTINGS tenant =
        gb_boundary_tenant(context->boundary, context->grant->tenant_id);
    self->mirrors = gb_mirror_views_for(&tenant.mirrors, &context->grant->mirrored, client->host,
                                        client->port, client->tls);
    if (!self->mirrors.count)
        return GB_REASON_NOT_ALLOWLISTED;
    const gb_mirror *mirror = &self->mirrors.items[0].mirror;
    self->url = gb_copy_string(mirror->url);
    if (!*mirror->credential)
        return GB_REASON_ALLOWED;
    GB_AUTO_CREDENTIAL credential = {0};
    gb_error withdrawn;
    if (!gb_vault_find(context->boundary->vault, context->grant->tenant_id, mirror->credential,
                       &credential, &withdrawn) ||
        !gb_credential_is_for(&credential, mirror->server))
        return GB_REASON_CREDENTIAL_UNAVAILABLE;
    GB_AUTO_FREE char *path = gb_format("%s%s", mirror->url + mirror->path_at, self->path);
    attach(self, &credential, path, taken);
    return GB_REASON_ALLOWED;
}

static void add_target(gb_broker_request *self, const char *target)
{
    gb_buffer url = {0};
    gb_buffer_printf(&url, "%s%s", self->url, self->path);
    for (const char *at = target + strcspn(target, "?#"); *at && *at != '#'; at++)
        gb_buffer_printf(&url, *at > ' ' && *at <= '~' ? "%c" : "%%%02X", (unsigned char)*at);
    free(self->url);
    self->url = gb_buffer_take(&url);
}

static gb_reason add_fields(gb_broker_request *self, const gb_strings *fields,
                            const gb_strings *taken)
{
    for (size_t i = 0; i < fields->count; i += 2) {
        const char *name = fields->items[i], *value = fields->items[i + 1];
        if (!gb_is_http_token(name, strlen(name)) || !gb_is_http_value(value, strlen(value)))
            return GB_REASON_BAD_REQUEST;
        if (gb_is_transfer_field(name) || is_among(unsent_fields, name) ||
            is_among(gb_strings_vector(taken), name) ||
            (self->client->mirrored && !gb_mirror_takes_field(name)))
            continue;
        /* libcurl sends "Name;" as a field with no value. */
        GB_AUTO_FREE char *prefix = gb_format("%s%s", name, *value ? ": " : ";");
        gb_header_lines_add(&self->transfer.lines, prefix, value);
    }
    gb_header_lines_add(&self->transfer.lines, "Accept-Encoding: ", "identity");
    return GB_REASON_ALLOWED;
}

/* GB_UNKNOWN_LENGTH unless the text is a number. */
static int64_t read_length(const char *text)
{
    size_t digits = strspn(text, "0123456789");
    return digits && digits < 19 && !text[digits] ? strtoll(text, NULL, 10) : GB_UNKNOWN_LENGTH;
}

/* A body that is framed in two ways could be read as one length here and another there. */
static bool read_framing(const gb_strings *fields, int64_t *length)
{
    *length = GB_NO_BODY;
    for (size_t i = 0; i < fields->count; i += 2) {
        const char *name = fields->items[i], *value = fields->items[i + 1];
        bool sized = strcasecmp(name, "Content-Length") == 0;
        if (!sized && strcasecmp(name, "Transfer-Encoding") != 0)
            continue;
        if (*length != GB_NO_BODY)
            return false;
        *length = sized ? read_length(value) : GB_UNKNOWN_LENGTH;
        if (sized ? *length < 0 : strcasecmp(value, "chunked") != 0)
            return false;
    }
    return true;
}

static gb_reason screen(const gb_broker_request *self, const char *target, const gb_strings *fields,
                        int64_t *length)
{
    const char *method = self->method, *upgrade = gb_field_value(fields, "Upgrade");
    bool is_head = strcmp(method, "HEAD") == 0, only_reads = is_head || strcmp(method, "GET") == 0;
    if (strlen(target) > GB_URL_BYTES_MAX || !read_framing(fields, length))
        return GB_REASON_BAD_REQUEST;
    if (only_reads && *length == 0)
        *length = GB_NO_BODY;
    if (!*method || method[strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-")] ||
        is_among((const char *[]){"TRACE", "TRACK", "CONNECT", NULL}, method) ||
        (self->client->mirrored && !only_reads))
        return GB_REASON_METHOD_REFUSED;
    if (*length != GB_NO_BODY && (is_head || self->client->mirrored))
        return GB_REASON_BAD_REQUEST;
    if (upgrade && strcasestr(upgrade, "websocket"))
        return GB_REASON_UPGRADE_REFUSED;
    return self->path ? GB_REASON_ALLOWED : GB_REASON_PATH_REFUSED;
}

static void start(gb_broker_request *self, const char *target, const gb_strings *fields)
{
    gb_broker_client *client = self->client;
    GB_AUTO_STRINGS taken = {0};
    int64_t length;
    self->reason = screen(self, target, fields, &length);
    if (self->reason == GB_REASON_ALLOWED)
        self->reason = (client->mirrored ? address_mirror : address_host)(self, &taken);
    if (self->reason == GB_REASON_ALLOWED)
        self->reason = add_fields(self, fields, &taken);
    if (self->reason != GB_REASON_ALLOWED)
        return;
    add_target(self, target);
    gb_transfer_begin(&self->transfer, client->context->boundary->uplink, self->method, self->url,
                      length);
}

gb_broker_request *gb_broker_request_new(gb_broker_client *client, const char *method,
                                         const char *target, const gb_strings *fields)
{
    client->context->await_turn(client->context->tenant, client->abandoned);
    if (!client->pool)
        client->pool = curl_multi_init();
    GB_AUTO_FREE char *start_of_method = gb_copy_bytes(method, strnlen(method, METHOD_LENGTH_MAX));
    gb_broker_request *self = gb_alloc(sizeof *self);
    *self = (gb_broker_request){
        .client = client,
        .method = gb_printable(start_of_method),
        .path = gb_request_path(target),
        .transfer = {client->pool, client->abandoned, self, dial,
                     .on_ready = record_before_sending},
    };
    self->detail = (gb_journal_detail){.traffic.connection = gb_traffic_new_connection(),
                                       .method = self->method,
                                       .path = self->path};
    start(self, target, fields);
    return self;
}

void gb_broker_request_write(gb_broker_request *self, const char *data, size_t size)
{
    if (self->reason == GB_REASON_ALLOWED)
        gb_transfer_write(&self->transfer, data, size);
}

static bool has_type(const gb_strings *fields, const char *word)
{
    const char *type = gb_field_value(fields, "Content-Type");
    return type && strcasestr(type, word);
}

/* A body that keeps its length gets a mark as long as the secret. */
static void add_secrets(const gb_strings *secrets, bool keeps_length, gb_strings *replacements)
{
    for (size_t i = 0; i < secrets->count; i++) {
        size_t length = keeps_length ? strlen(secrets->items[i]) : strlen(GB_REDACTED);
        gb_buffer mark = {0};
        gb_buffer_append_text(&mark, GB_REDACTED);
        while (mark.length < length)
            gb_buffer_append_text(&mark, "*");
        gb_buffer_truncate(&mark, length);
        gb_strings_add(replacements, secrets->items[i]);
        gb_strings_adopt(replacements, gb_buffer_take(&mark));
    }
}

/* Only pages and JSON have their links turned, since other files may be signed or hashed. */
static gb_reason plan_body(gb_broker_request *self)
{
    const gb_strings *fields = &self->transfer.fields;
    const char *coding = gb_field_value(fields, "Content-Encoding");
    bool has_links = has_type(fields, "html") || has_type(fields, "json");
    bool is_text = has_links || has_type(fields, "text/") || has_type(fields, "xml");
    bool turns_links = self->mirrors.count && has_links;
    bool has_body = strcmp(self->method, "HEAD") != 0 && self->transfer.status != 304;
    bool reads = has_body && (turns_links || self->secrets.count);
    int64_t length;
    if (!read_framing(fields, &length) || (reads && coding && strcasecmp(coding, "identity") != 0 &&
                                           !gb_reply_body_unpack(&self->body, coding)))
        return GB_REASON_ENCODING_REFUSED;
    bool keeps_length = length >= 0 && !(reads && (is_text || self->body.packed));
    self->reply.length = keeps_length ? length : GB_UNKNOWN_LENGTH;
    add_secrets(&self->secrets, keeps_length, &self->body.replacements);
    if (turns_links)
        gb_mirror_add_links(&self->mirrors, &self->body.replacements);
    return GB_REASON_ALLOWED;
}

static char *replaced(const gb_strings *replacements, const char *text)
{
    GB_AUTO_BUFFER held = {0};
    gb_buffer clean = {0};
    gb_buffer_append_text(&held, text);
    gb_replace(gb_strings_vector(replacements), &held, true, &clean);
    return gb_buffer_take(&clean);
}

/* A cookie that a credential earned would outlast the grant, and know no methods or paths. */
static bool passes_back(const gb_broker_request *self, const char *name)
{
    return !gb_is_transfer_field(name) && strcasecmp(name, "Alt-Svc") != 0 &&
           !(self->body.packed && strcasecmp(name, "Content-Encoding") == 0) &&
           !(self->detail.credential && strcasecmp(name, "Set-Cookie") == 0);
}

static gb_reason copy_head(gb_broker_request *self)
{
    const gb_strings *fields = &self->transfer.fields;
    GB_AUTO_STRINGS replacements = {0};
    add_secrets(&self->secrets, false, &replacements);
    if (self->mirrors.count)
        gb_mirror_add_links(&self->mirrors, &replacements);
    self->reply.status = self->transfer.status;
    for (size_t i = 0; i < fields->count; i += 2) {
        const char *name = fields->items[i], *value = fields->items[i + 1];
        bool redirects = self->mirrors.count && strcasecmp(name, "Location") == 0;
        GB_AUTO_FREE char *place =
            redirects ? gb_mirror_redirect(&self->mirrors, self->url, value) : NULL;
        if (redirects && !place)
            return GB_REASON_MIRROR_REDIRECT;
        if (passes_back(self, name)) {
            gb_strings_adopt(&self->reply.fields, replaced(&replacements, name));
            gb_strings_adopt(&self->reply.fields, replaced(&replacements, place ? place : value));
        }
    }
    return GB_REASON_ALLOWED;
}

static gb_reason await_reply(gb_broker_request *self)
{
    gb_transfer_await_head(&self->transfer);
    if (self->reason != GB_REASON_ALLOWED)
        return self->reason;
    if (!self->transfer.has_head)
        return self->transfer.outcome == CURLE_PEER_FAILED_VERIFICATION
                   ? GB_REASON_CERTIFICATE_INVALID
               : self->recorded ? GB_REASON_REQUEST_FAILED
                                : GB_REASON_CONNECT_FAILED;
    self->detail.status = self->transfer.status;
    gb_reason reason = plan_body(self);
    return reason == GB_REASON_ALLOWED ? copy_head(self) : reason;
}

const gb_broker_reply *gb_broker_request_answer(gb_broker_request *self)
{
    if (self->reason == GB_REASON_ALLOWED)
        self->reason = await_reply(self);
    if (self->reason == GB_REASON_ALLOWED)
        return &self->reply;
    /* A client that has hung up on a request which was sent has been refused nothing. */
    if (!self->recorded || !gb_cancel_fired(self->client->abandoned))
        record(self->client, self->reason,
               &(gb_journal_detail){.method = self->method, .path = self->path});
    GB_AUTO_FREE char *text = explain(self->client, self->reason);
    gb_buffer_append_text(&self->body.ready, text);
    self->body.ended = true;
    gb_strings_release(&self->reply.fields);
    gb_strings_add(&self->reply.fields, "Content-Type");
    gb_strings_add(&self->reply.fields, "text/plain");
    self->reply.status = (unsigned)strtoul(gb_reasons[self->reason].status, NULL, 10);
    self->reply.length = (int64_t)strlen(text);
    return &self->reply;
}

ssize_t gb_broker_request_read(gb_broker_request *self, char *block, size_t capacity)
{
    return gb_reply_body_read(&self->body, &self->transfer, block, capacity);
}

void gb_broker_request_free(gb_broker_request *self)
{
    if (!self)
        return;
    const gb_broker_context *context = self->client->context;
    gb_decision_origin origin = origin_of(context->grant);
    gb_error err;
    self->detail.traffic.sent = self->transfer.sent;
    self->detail.traffic.received = self->transfer.received;
    if (self->recorded &&
        !gb_journal_complete(context->db, context->metrics, &origin, &self->detail, &err))
        log_unstored(context->grant, &err);
    gb_transfer_release(&self->transfer);
    gb_reply_body_release(&self->body);
    gb_strings_release(&self->reply.fields);
    gb_strings_release(&self->secrets);
    gb_buffer_release(&self->credentials);
    free(self->mirrors.items);
    free(self->method);
    free(self->path);
    free(self->url);
    free(self);
}
