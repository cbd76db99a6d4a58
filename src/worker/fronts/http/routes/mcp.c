/* MCP's Streamable HTTP transport. */
#include "base/id.h"
#include "worker/fronts/http/events.h"
#include "worker/fronts/mcp/pending.h"
#include "worker/fronts/mcp/protocol.h"

#include <string.h>

#define BATCH_WEIGHT_MAX (16 << 20) /* the replies are held until the last is made */

static bool is_set(const gb_http_request *http, const char *flag)
{
    const char *value = gb_member_text(http->query, flag);
    return value && strcmp(value, "true") == 0;
}

static gb_mcp_options read_options(gb_http_request *http)
{
    const char *own_run = gb_http_header(http, GB_MCP_OWN_RUN_HEADER);
    return (gb_mcp_options){
        .image = gb_member_text(http->query, "image"),
        .session = gb_member_text(http->query, "session"),
        .root = is_set(http, "root"),
        .brief = is_set(http, "brief"),
        .relayed = own_run,
        .own_run = gb_is_id(own_run) && strcmp(own_run, GB_MCP_NO_RUN_YET) != 0 ? own_run : NULL,
    };
}

static bool prepare(gb_http_request *http, gb_mcp_request *request, gb_error *err)
{
    *request = (gb_mcp_request){
        http->worker,
        .headers = {gb_http_header(http, "MCP-Protocol-Version"),
                    gb_http_header(http, "Mcp-Method"), gb_http_header(http, "Mcp-Name"),
                    gb_http_header(http, "Mcp-Session-Id")},
        .options = read_options(http),
    };
    return gb_http_caller(http, &request->caller, err);
}

/* Clients of the revisions with a handshake would take a 404 for a lost session. */
static bool refuse(gb_http_request *http, const gb_mcp_request *request, json_t *refusal)
{
    json_int_t code =
        json_integer_value(json_object_get(json_object_get(refusal, "error"), "code"));
    if (code != GB_RPC_METHOD_NOT_FOUND)
        http->status = 400;
    else if (request->revision->stateless)
        http->status = 404;
    return gb_reply_json(http, refusal);
}

static bool reply_with(gb_http_request *http, json_t *reply)
{
    if (reply)
        return gb_reply_json(http, reply);
    http->status = 202;
    return gb_reply_bytes(http, "application/json", &(gb_buffer){0});
}

static bool answer_batch(gb_http_request *http, const gb_mcp_request *common)
{
    json_auto_t *replies = json_array();
    GB_CLEANUP(gb_unread_release) gb_unread held = {0};
    for (size_t i = 0, weight = 0; i < json_array_size(http->body); i++) {
        gb_mcp_request request = *common;
        json_t *reply = NULL;
        if (gb_mcp_admit(&request, json_array_get(http->body, i), &reply))
            reply = weight <= BATCH_WEIGHT_MAX || !request.message.id
                        ? gb_mcp_answer(&request)
                        : gb_rpc_error(request.message.id, GB_RPC_INVALID_REQUEST,
                                       "the batch's replies are too large: send this one alone");
        if (reply) {
            weight += gb_mcp_weight(reply);
            json_array_append_new(replies, reply);
            gb_quotas_hold_reply(http->worker->quotas, http->principal.tenant_id, weight, &held);
        }
    }
    gb_unread_release(&held);
    return reply_with(http, json_array_size(replies) ? GB_TAKE(replies) : NULL);
}

static void send_message(void *stream, const json_t *message)
{
    gb_event_stream_send_json(stream, "message", message);
}

/* The handler has admitted the message already, but can pass nothing on to this thread. */
static bool stream_answer(gb_http_request *http, const gb_caller *caller, gb_event_stream *stream,
                          gb_error *err)
{
    (void)caller;
    gb_mcp_request request;
    json_auto_t *reply = NULL;
    if (!prepare(http, &request, err))
        return false;
    request.notify = send_message;
    request.stream = stream;
    bool admitted = gb_mcp_admit(&request, http->body, &reply);
    gb_pending_request pending;
    gb_mcp_pending_enter(&request, &pending);
    gb_event_stream_open(stream);
    if (admitted)
        reply = gb_mcp_answer(&request);
    if (gb_pending_leave(request.worker->pending, &pending))
        send_message(stream, reply);
    return true;
}

static bool is_cancellation(const json_t *body)
{
    gb_rpc_message message;
    json_auto_t *refusal = NULL;
    return json_is_object(body) && gb_rpc_read(body, &message, &refusal) && !message.id &&
           gb_mcp_cancelled_id(&message);
}

static bool handle(gb_http_request *http, gb_error *err)
{
    gb_mcp_request request;
    json_t *refusal = NULL;
    if (!prepare(http, &request, err))
        return false;
    bool parsed = gb_rpc_parse(http->text->data, http->text->length, &http->body, &refusal);
    gb_buffer_release(http->text);
    if (!is_cancellation(http->body) &&
        !gb_http_admit(http, GB_MAX(json_array_size(http->body), 1), err)) {
        json_decref(refusal);
        return false;
    }
    if (!parsed)
        return refuse(http, &request, refusal);
    if (json_is_array(http->body))
        return answer_batch(http, &request);
    if (!gb_mcp_admit(&request, http->body, &refusal))
        return refuse(http, &request, refusal);
    const char *method = request.message.id ? request.message.method : "";
    const char *accept = gb_http_header(http, "Accept");
    if (strcmp(method, "tools/call") == 0 && accept && strcasestr(accept, GB_EVENT_STREAM))
        return gb_reply_events(http, stream_answer, err);
    reply_with(http, gb_mcp_answer(&request));
    if (strcmp(method, "initialize") == 0) {
        char session[GB_ID_SIZE];
        gb_new_id(session);
        gb_reply_header(http, "Mcp-Session-Id", session);
    }
    return true;
}

static bool check_session(const gb_config *config, const json_t *name, gb_error *err)
{
    (void)config;
    return gb_mcp_check_session_name(json_string_value(name), err);
}

static const char *const flag_values[] = {"true", "false", NULL};

static const gb_field query_fields[] = {
    {"image", GB_STRING, .about = "The image of the runs that calls start.", .optional = true,
     .maximum = GB_IMAGE_NAME_MAX},
    {"root", GB_STRING, .about = "Those runs have root, if the policy allows it.", .optional = true,
     .choices = flag_values},
    {"session", GB_STRING,
     .about = "Calls without run_id use this name's run, which keeps its files.", .optional = true,
     .check = check_session},
    {"brief", GB_STRING, .about = "Truncates long output, and leaves empty fields out of the text.",
     .optional = true, .choices = flag_values},
    {0},
};

const gb_route gb_routes_mcp[] = {
    {"POST", "/mcp", "mcp", "Takes a message of the Model Context Protocol.", GB_SCOPES_DEFAULT,
     .query = query_fields, .any_body = true, .parses_body = true, .own_origin_only = true,
     .essential = true, .handle = handle},
    {0},
};
