#include "worker/fronts/mcp/protocol.h"

#include "base/text.h"
#include "worker/fronts/mcp/call.h"
#include "worker/fronts/mcp/catalogue.h"
#include "worker/fronts/mcp/pending.h"
#include "worker/fronts/mcp/profile.h"
#include "worker/fronts/mcp/resources.h"
#include "worker/fronts/mcp/session.h"

#include <string.h>

#define CAPABILITIES_KEY "io.modelcontextprotocol/clientCapabilities"
#define SERVER_KEY "io.modelcontextprotocol/serverInfo"
#define BASE64_OPEN "=?base64?"
#define BASE64_CLOSE "?="
#define CACHE_MS 60000

/* Newest first. The last is that of a request that names none. */
static const gb_mcp_revision revisions[] = {
    {"2026-07-28", .stateless = true, .has_links = true},
    {"2025-11-25", .has_links = true},
    {"2025-06-18", .has_links = true},
    {"2025-03-26", .has_links = false},
};

static const gb_mcp_revision *find_revision(const char *name)
{
    for (size_t i = 0; name && i < GB_COUNT(revisions); i++)
        if (strcmp(revisions[i].name, name) == 0)
            return &revisions[i];
    return NULL;
}

static json_t *revision_names(void)
{
    json_t *names = json_array();
    for (size_t i = 0; i < GB_COUNT(revisions); i++)
        json_array_append_new(names, json_string(revisions[i].name));
    return names;
}

static json_t *describe_server(void)
{
    return json_pack("{s:s, s:s, s:s}", "name", "glovebox", "title", "Glovebox", "version",
                     GB_VERSION);
}

static json_t *introduce(const gb_mcp_request *request, json_t *result)
{
    json_object_update_new(result,
                           json_pack("{s:{s:{}, s:{}}, s:o}", "capabilities", "tools", "resources",
                                     "instructions", gb_mcp_instructions(request)));
    return gb_rpc_result(request->message.id, result);
}

static json_t *discover(const gb_mcp_request *request)
{
    return introduce(request, json_pack("{s:o}", "supportedVersions", revision_names()));
}

/* A client that asks for a revision without this handshake is offered the newest that has it. */
static json_t *initialize(const gb_mcp_request *request)
{
    const gb_mcp_revision *agreed =
        find_revision(gb_json_string(json_object_get(request->message.params, "protocolVersion")));
    agreed = agreed ? agreed : revisions;
    while (agreed->stateless)
        agreed++;
    return introduce(request, json_pack("{s:s, s:o}", "protocolVersion", agreed->name, "serverInfo",
                                        describe_server()));
}

typedef enum era {
    ALWAYS,
    WITH_HANDSHAKE,
} era;

typedef struct gb_mcp_method {
    const char *name;
    json_t *(*answer)(const gb_mcp_request *request);
    const char *constant; /* the result as JSON, in place of `answer` */
    era era;
    bool cacheable;
} gb_mcp_method;

/* Some clients ask for prompts, logs and the like whatever the capabilities say, and show a refusal
 * as a fault. There are none, and an artifact never changes, so those answers are constants. */
static const gb_mcp_method methods[] = {
    {"server/discover", discover, .cacheable = true},
    {"initialize", initialize, .era = WITH_HANDSHAKE},
    {"tools/list", gb_mcp_list_tools, .cacheable = true},
    {"tools/call", .answer = gb_mcp_call_tool},
    {GB_MCP_SESSION_METHOD, .answer = gb_mcp_answer_session},
    {"resources/read", gb_mcp_read_resource, .cacheable = true},
    {"resources/list", gb_mcp_list_resources, .cacheable = true},
    {"resources/templates/list",
     .constant = "{\"resourceTemplates\": [{\"name\": \"artifact\", \"uriTemplate\": "
                 "\"" GB_MCP_ARTIFACT_URI "{artifact_id}\"}]}",
     .cacheable = true},
    {"prompts/list", .constant = "{\"prompts\": []}", .cacheable = true},
    {"completion/complete", .constant = "{\"completion\": {\"values\": []}}"},
    {"ping", .constant = "{}", .era = WITH_HANDSHAKE},
    {"logging/setLevel", .constant = "{}", .era = WITH_HANDSHAKE},
    {"resources/subscribe", .constant = "{}", .era = WITH_HANDSHAKE},
    {"resources/unsubscribe", .constant = "{}", .era = WITH_HANDSHAKE},
};

static const gb_mcp_method *find_method(const gb_mcp_request *request)
{
    for (const gb_mcp_method *method = methods; method < methods + GB_COUNT(methods); method++)
        if (strcmp(method->name, request->message.method) == 0 &&
            (method->era == ALWAYS || !request->revision->stateless))
            return method;
    return NULL;
}

static bool repeats(const char *header, const char *value)
{
    size_t open = strlen(BASE64_OPEN), marks = open + strlen(BASE64_CLOSE);
    if (!header)
        return false;
    if (strlen(header) < marks || !gb_starts_with(header, BASE64_OPEN) ||
        !gb_ends_with(header, BASE64_CLOSE))
        return strcmp(header, value) == 0;
    GB_AUTO_BUFFER decoded = {0};
    return gb_decode_base64(header + open, strlen(header) - marks, &decoded) &&
           decoded.length == strlen(value) &&
           (decoded.length == 0 || memcmp(decoded.data, value, decoded.length) == 0);
}

static json_t *refuse_header(const gb_mcp_request *request, const char *header, const char *member)
{
    return gb_rpc_error(request->message.id, GB_RPC_HEADER_MISMATCH,
                        "the header %s must repeat the request's %s", header, member);
}

/* This and the next give a refusal, or NULL. */
static json_t *check_stateless(const gb_mcp_request *request)
{
    const gb_rpc_message *message = &request->message;
    const gb_mcp_headers *headers = &request->headers;
    const char *subject = gb_mcp_subject(message);
    if (!gb_json_string(json_object_get(message->meta, GB_MCP_VERSION_KEY)) ||
        !json_is_object(json_object_get(message->meta, CAPABILITIES_KEY)))
        return gb_rpc_error(message->id, GB_RPC_INVALID_PARAMS,
                            "params._meta must hold " GB_MCP_VERSION_KEY " and " CAPABILITIES_KEY);
    if (!headers->method || strcmp(headers->method, message->method) != 0)
        return refuse_header(request, "Mcp-Method", "method");
    if (subject && !repeats(headers->name, subject))
        return refuse_header(request, "Mcp-Name", "name or uri");
    return NULL;
}

static json_t *choose_revision(gb_mcp_request *request)
{
    const gb_rpc_message *message = &request->message;
    const char *header = request->headers.version;
    const char *stated = gb_json_string(json_object_get(message->meta, GB_MCP_VERSION_KEY));
    if (stated && (!header || strcmp(header, stated) != 0))
        return refuse_header(request, "MCP-Protocol-Version", GB_MCP_VERSION_KEY);
    bool negotiates = !stated && strcmp(message->method, "initialize") == 0;
    request->revision =
        header && !negotiates ? find_revision(header) : &revisions[GB_COUNT(revisions) - 1];
    if (request->revision)
        return request->revision->stateless ? check_stateless(request) : NULL;
    json_t *refusal = gb_rpc_error(message->id, GB_RPC_UNSUPPORTED_VERSION,
                                   "this server does not speak revision %.64s of MCP", header);
    json_object_set_new(json_object_get(refusal, "error"), "data",
                        json_pack("{s:o, s:o}", "supported", revision_names(), "requested",
                                  gb_json_text(header, strlen(header))));
    return refusal;
}

bool gb_mcp_admit(gb_mcp_request *request, const json_t *object, json_t **refusal)
{
    if (!gb_rpc_read(object, &request->message, refusal))
        return false;
    if (!request->message.id)
        return true;
    *refusal = choose_revision(request);
    if (!*refusal && !(request->method = find_method(request)))
        *refusal = gb_rpc_error(request->message.id, GB_RPC_METHOD_NOT_FOUND,
                                "there is no method \"%.100s\"", request->message.method);
    return !*refusal;
}

json_t *gb_mcp_answer(const gb_mcp_request *request)
{
    if (!request->message.id) {
        const json_t *cancelled = gb_mcp_cancelled_id(&request->message);
        if (cancelled)
            gb_mcp_pending_cancel(request, cancelled);
        return NULL;
    }
    const gb_mcp_method *method = request->method;
    json_t *reply = method->answer
                        ? method->answer(request)
                        : gb_rpc_result(request->message.id, json_loads(method->constant, 0, NULL));
    json_t *result = json_object_get(reply, "result");
    if (!result || !(request->revision->stateless || method->answer == discover))
        return reply;
    json_auto_t *common = json_pack("{s:s, s:{s:o}}", "resultType", "complete", "_meta", SERVER_KEY,
                                    describe_server());
    json_object_update_recursive(result, common);
    int fresh_ms = method->answer == gb_mcp_list_resources ? 0 : CACHE_MS;
    if (method->cacheable)
        json_object_update_new(result,
                               json_pack("{s:i, s:s}", "ttlMs", fresh_ms, "cacheScope", "private"));
    return reply;
}
