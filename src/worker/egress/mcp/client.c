#include "worker/egress/mcp/client.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "egress/head.h"
#include "egress/policy.h"
#include "mcp/messages.h"
#include "worker/egress/boundary.h"
#include "worker/egress/mcp/headers.h"
#include "worker/egress/mcp/listing.h"
#include "worker/egress/mcp/reply.h"
#include "worker/egress/redactor.h"

#include <string.h>

#define STATELESS "2026-07-28"
#define REPLY_MIB_MAX 4
#define PAGES_MAX 16
#define SESSION_BYTES_MAX 1024
#define GOODBYE_MS 2000

/* Newest first. */
static const char *const handshake_revisions[] = {"2025-11-25", "2025-06-18", "2025-03-26"};

static const gb_metric requests = {"glovebox_mcp_server_requests_total", GB_COUNTER,
                                   "Requests to tenants' MCP servers.", "outcome"};

/* One POST and what came of it. */
typedef struct exchange {
    const char *method;
    json_t *params;       /* its own */
    const json_t *schema; /* of the arguments, for a tool's call */
    bool is_notification;
    gb_outbound_reply head;
    gb_mcp_reply reply;
    size_t received;
} exchange;

#define AUTO_EXCHANGE GB_CLEANUP(exchange_release) exchange

static void exchange_release(exchange *e)
{
    json_decref(e->params);
    gb_outbound_reply_release(&e->head);
    gb_mcp_reply_release(&e->reply);
}

static bool is_stateless(const gb_mcp_client *client)
{
    return strcmp(client->revision, STATELESS) == 0;
}

static bool is_stream(const gb_outbound_reply *head)
{
    const char *type = gb_json_string(json_object_get(head->headers, "content-type"));
    return type && strcasestr(type, "text/event-stream");
}

/* It stops the transfer at the response, since a server need not close its stream. */
static bool take_body(void *context, const gb_outbound_reply *head, const char *data, size_t size,
                      gb_error *err)
{
    exchange *e = context;
    e->received += size;
    if (e->received > (size_t)REPLY_MIB_MAX << 20)
        return GB_FAIL(err, GB_FETCH_FAILED, "its reply is over %d MiB", REPLY_MIB_MAX);
    if (is_stream(head))
        return gb_mcp_reply_take_events(&e->reply, data, size, err) &&
               (!e->reply.message || GB_FAIL(err, GB_OK, "the response has come"));
    gb_mcp_reply_take_body(&e->reply, data, size);
    return true;
}

static void release_request(gb_outbound *request)
{
    gb_strings_release(&request->headers);
}

static gb_outbound request_of(const gb_mcp_client *client, const char *method, exchange *e)
{
    gb_outbound request = {&client->url,
                           method,
                           .credential = *client->credential.name ? &client->credential : NULL,
                           .deadline = client->deadline,
                           .reply_bytes_max = UINT64_MAX,
                           .cancel = client->journal.call->caller.cancel,
                           .on_body = take_body,
                           .context = e};
    gb_strings_add(&request.headers, "Accept: application/json, text/event-stream");
    if (*client->revision)
        gb_strings_adopt(&request.headers, gb_format("MCP-Protocol-Version: %s", client->revision));
    if (client->session)
        gb_strings_adopt(&request.headers, gb_format("Mcp-Session-Id: %s", client->session));
    return request;
}

static json_t *describe_client(void)
{
    return json_pack("{s:s, s:s}", "name", "glovebox", "version", GB_VERSION);
}

static void write_body(gb_mcp_client *client, exchange *e, gb_buffer *body)
{
    if (is_stateless(client))
        json_object_set_new(e->params, "_meta",
                            json_pack("{s:s, s:{}, s:o}", GB_MCP_VERSION_KEY, STATELESS,
                                      "io.modelcontextprotocol/clientCapabilities",
                                      "io.modelcontextprotocol/clientInfo", describe_client()));
    e->reply.id = ++client->last_id;
    json_auto_t *message = json_pack("{s:s, s:o*, s:s, s:O*}", "jsonrpc", "2.0", "id",
                                     e->is_notification ? NULL : json_integer(e->reply.id),
                                     "method", e->method, "params", e->params);
    gb_json_append(body, message);
}

/* JSON's escapes can hide a secret from the guard, so the message is searched again without them.
 */
static bool redact(const gb_credential *credential, json_t **message, gb_error *err)
{
    if (!credential->secret || !*message)
        return true;
    json_auto_t *secret = gb_json_text(gb_secret_value_reveal(credential->secret),
                                       strlen(gb_secret_value_reveal(credential->secret)));
    GB_AUTO_BUFFER spelled = {0};
    GB_AUTO_BUFFER text = {0};
    GB_AUTO_BUFFER clean = {0};
    gb_json_append(&spelled, secret);
    gb_buffer_truncate(&spelled, spelled.length - 1);
    gb_json_append(&text, *message);
    gb_replace((const char *[]){spelled.data + 1, GB_REDACTED, NULL}, &text, true, &clean);
    json_decref(GB_TAKE(*message));
    return gb_json_parse(clean.data, clean.length, message, err) ||
           GB_FAIL(err, GB_FETCH_FAILED, "its reply could not be cleared of the credential");
}

/* True if the server answered at all, whatever its status. */
static bool post(gb_mcp_client *client, exchange *e, gb_error *err)
{
    if (!client->deadline)
        client->deadline = gb_now_ms() + (int64_t)client->timeout_seconds * 1000;
    GB_AUTO_BUFFER body = {0};
    GB_AUTO_URL last = {0};
    GB_CLEANUP(release_request) gb_outbound request = request_of(client, "POST", e);
    write_body(client, e, &body);
    request.body = body.data;
    request.body_size = body.length;
    gb_strings_add(&request.headers, "Content-Type: application/json");
    if (is_stateless(client))
        gb_mcp_headers_add(&request.headers, e->method, e->params, e->schema);
    bool answered =
        gb_guard_fetch(&client->guard, &request, &last, &e->head, err) || e->reply.message;
    gb_metric_add(client->journal.call->worker->metrics, &requests,
                  answered ? "answered" : "failed", 1);
    if (!answered)
        return false;
    /* The body of a refusal may be anything. */
    if (!is_stream(&e->head) && !gb_mcp_reply_end_body(&e->reply, err) && e->head.status < 300 &&
        !e->is_notification)
        return false;
    return redact(&client->credential, &e->reply.message, err);
}

static json_t *result_of(const exchange *e)
{
    bool failed = e->head.status >= 300 || json_object_get(e->reply.message, "error");
    return failed ? NULL : json_object_get(e->reply.message, "result");
}

/* Always false. */
static bool explain(const exchange *e, gb_error *err)
{
    const json_t *error = json_object_get(e->reply.message, "error");
    const char *message = gb_json_string(json_object_get(error, "message"));
    if (e->head.status == 401 || e->head.status == 403)
        return GB_FAIL(err, GB_FETCH_FAILED,
                       "it answered %s with status %ld: it needs a credential, or another one",
                       e->method, e->head.status);
    if (!message)
        return GB_FAIL(err, GB_FETCH_FAILED,
                       "it answered %s with status %ld and no result: check that the URL is a "
                       "Streamable HTTP endpoint",
                       e->method, e->head.status);
    GB_AUTO_FREE char *start = gb_copy_bytes(message, strnlen(message, 500));
    GB_AUTO_FREE char *shown = gb_printable(start);
    return GB_FAIL(err, GB_FETCH_FAILED,
                   "it answered %s with error %" JSON_INTEGER_FORMAT
                   ", in its own untrusted words: %s",
                   e->method, json_integer_value(json_object_get(error, "code")), shown);
}

static bool ask(gb_mcp_client *client, exchange *e, gb_error *err)
{
    return post(client, e, err) && (result_of(e) || explain(e, err));
}

static bool shake_hands(gb_mcp_client *client, gb_error *err)
{
    AUTO_EXCHANGE hello = {"initialize", .params = json_pack("{s:s, s:{}, s:o}", "protocolVersion",
                                                             handshake_revisions[0], "capabilities",
                                                             "clientInfo", describe_client())};
    AUTO_EXCHANGE ready = {"notifications/initialized", .is_notification = true};
    *client->revision = '\0';
    if (!ask(client, &hello, err))
        return false;
    const char *agreed = gb_json_string(json_object_get(result_of(&hello), "protocolVersion"));
    const char *session = gb_json_string(json_object_get(hello.head.headers, "mcp-session-id"));
    for (size_t i = 0; agreed && i < GB_COUNT(handshake_revisions); i++)
        if (strcmp(agreed, handshake_revisions[i]) == 0)
            GB_SET_STRING(client->revision, agreed);
    if (!*client->revision)
        return GB_FAIL(err, GB_FETCH_FAILED, "it speaks no revision of MCP from %s to " STATELESS,
                       handshake_revisions[GB_COUNT(handshake_revisions) - 1]);
    if (session &&
        (strlen(session) > SESSION_BYTES_MAX || !gb_is_http_value(session, strlen(session))))
        return GB_FAIL(err, GB_FETCH_FAILED, "its session id is malformed");
    client->session = session ? gb_copy_string(session) : NULL;
    return post(client, &ready, err) && (ready.head.status < 300 || explain(&ready, err));
}

/* A server from before the stateless revision refuses this request, each in its own way. */
static bool discover(gb_mcp_client *client, gb_error *err)
{
    AUTO_EXCHANGE probe = {"server/discover", .params = json_object()};
    GB_SET_STRING(client->revision, STATELESS);
    if (!post(client, &probe, err))
        return false;
    const json_t *revisions = json_object_get(result_of(&probe), "supportedVersions");
    for (size_t i = 0; i < json_array_size(revisions); i++) {
        const char *revision = gb_json_string(json_array_get(revisions, i));
        if (revision && strcmp(revision, STATELESS) == 0)
            return true;
    }
    return shake_hands(client, err);
}

static bool greet(gb_mcp_client *client, gb_error *err)
{
    const char *known = client->server->revision;
    if (*client->revision)
        return true;
    if (strcmp(known, STATELESS) == 0)
        return GB_SET_STRING(client->revision, known);
    return *known ? shake_hands(client, err) : discover(client, err);
}

static bool read_pages(gb_mcp_client *client, json_t *tools, gb_error *err)
{
    json_auto_t *cursor = NULL;
    for (int pages = 0; pages < PAGES_MAX; pages++) {
        AUTO_EXCHANGE page = {"tools/list",
                              .params = json_pack("{s:o*}", "cursor", GB_TAKE(cursor))};
        if (!ask(client, &page, err) || !gb_mcp_listing_add(tools, result_of(&page), err))
            return false;
        cursor = json_incref(json_object_get(result_of(&page), "nextCursor"));
        if (!json_string_length(cursor))
            return true;
    }
    return GB_FAIL(err, GB_FETCH_FAILED, "its list of tools has more than %d pages", PAGES_MAX);
}

bool gb_mcp_client_list(gb_mcp_client *client, gb_error *err)
{
    gb_mcp_server *server = client->server;
    json_auto_t *tools = json_array();
    if (!greet(client, err) || !read_pages(client, tools, err))
        return GB_WRAP(err, "MCP server %s", server->name);
    json_decref(server->tools);
    server->tools = GB_TAKE(tools);
    server->listed_at_ms = gb_wall_ms();
    return GB_SET_STRING(server->revision, client->revision);
}

static bool check_complete(const json_t *result, gb_error *err)
{
    const char *type = gb_json_string(json_object_get(result, "resultType"));
    return !type || strcmp(type, "complete") == 0 ||
           GB_FAIL(err, GB_FETCH_FAILED,
                   "the tool asks for more input or goes on as a task, and Glovebox supports "
                   "neither");
}

bool gb_mcp_client_call(gb_mcp_client *client, const json_t *tool, json_t *arguments,
                        json_t **result, gb_error *err)
{
    AUTO_EXCHANGE call = {"tools/call",
                          .params = json_pack("{s:O, s:O}", "name", json_object_get(tool, "name"),
                                              "arguments", arguments),
                          .schema = json_object_get(tool, "inputSchema")};
    if (!greet(client, err) || !ask(client, &call, err) || !check_complete(result_of(&call), err))
        return GB_WRAP(err, "MCP server %s", client->server->name);
    *result = gb_mcp_reply_tool_result(result_of(&call));
    return true;
}

bool gb_mcp_client_open(gb_run_call *call, gb_mcp_server *server, gb_mcp_client *client,
                        gb_error *err)
{
    gb_boundary *boundary = call->worker->boundary;
    GB_AUTO_SETTINGS settings = gb_boundary_settings(boundary, call->run.tenant_id);
    *client = (gb_mcp_client){
        server, .journal.call = call,
        .guard = {{.allowed = gb_egress_granted(&settings.policy, GB_GRANT_NETWORK)},
                  boundary->uplink,
                  &client->journal},
        .timeout_seconds = settings.fetch_timeout_seconds};
    return gb_url_read(NULL, server->url, &client->url, err) &&
           gb_guard_screen(&client->guard, &client->url, err) &&
           (!*server->credential ||
            (gb_vault_find(boundary->vault, call->run.tenant_id, server->credential,
                           &client->credential, err) &&
             gb_guard_check_credential(&client->credential, &client->url, "POST", err)));
}

/* A server may refuse this, and then lets the session expire. */
static void end_session(gb_mcp_client *client)
{
    AUTO_EXCHANGE goodbye = {0};
    GB_AUTO_URL last = {0};
    GB_CLEANUP(release_request) gb_outbound request = request_of(client, "DELETE", &goodbye);
    request.deadline = gb_now_ms() + GOODBYE_MS;
    if (!gb_cancel_fired(request.cancel))
        gb_guard_fetch(&client->guard, &request, &last, &goodbye.head, &(gb_error){0});
}

void gb_mcp_client_release(gb_mcp_client *client)
{
    if (client->journal.refused)
        json_object_set(client->journal.call->caller.details, "egress_refused",
                        client->journal.refused);
    if (client->session)
        end_session(client);
    free(client->session);
    gb_credential_release(&client->credential);
    gb_destination_list_release(&client->guard.rule.allowed);
    gb_journal_release(&client->journal);
    gb_url_release(&client->url);
}
