#include "cli/mcp/front.h"

#include "base/error.h"
#include "base/id.h"
#include "base/lock.h"
#include "mcp/brief.h"

#include <string.h>

typedef struct exchange {
    gb_mcp_front *front;
    const gb_mcp_asker *asker;
    gb_rpc_message message;
    gb_client *client;
    char run_id[GB_ID_SIZE]; /* of a tool call, once it is known */
} exchange;

static bool is_method(const exchange *e, const char *method)
{
    return strcmp(e->message.method, method) == 0;
}

static void copy_agreed(gb_mcp_front *front, char *to, const char *from)
{
    GB_LOCKED(&front->lock);
    gb_set_string(to, sizeof front->agreed, from);
}

static bool relay(const exchange *e, const gb_rpc_message *message, json_t **reply, gb_error *err)
{
    char agreed[sizeof e->front->agreed];
    copy_agreed(e->front, agreed, e->front->agreed);
    char own_run[GB_ID_SIZE];
    gb_own_run_peek(e->front->run, own_run);
    return gb_mcp_relay(e->client, e->front->target, agreed, own_run, e->asker, message, reply,
                        err);
}

/* For a result that the server had no part in. Older revisions ignore the added member. */
static json_t *own_reply(const exchange *e, json_t *value, bool failed)
{
    json_t *result = gb_mcp_tool_result(value, failed);
    char own_run[GB_ID_SIZE];
    if (e->front->choices->brief)
        gb_mcp_make_brief(result, gb_own_run_peek(e->front->run, own_run) ? own_run : NULL);
    json_object_set_new(result, "resultType", json_string("complete"));
    return gb_rpc_result(e->message.id, result);
}

static json_t *describe_failure(const exchange *e, const gb_error *err)
{
    if (!is_method(e, "tools/call"))
        return gb_rpc_error(e->message.id, GB_RPC_INTERNAL_ERROR, "%s", err->message);
    gb_status status = err->status == GB_WORKSPACE_ESCAPE ? GB_TOOL_VALIDATION : err->status;
    return own_reply(e,
                     json_pack("{s:{s:s, s:o, s:b}, s:s*}", "error", "code", gb_status_name(status),
                               "message", gb_json_text(err->message, strlen(err->message)),
                               "retryable", status == GB_EXECUTION_UNAVAILABLE, "run_id",
                               *e->run_id ? e->run_id : NULL),
                     true);
}

/* Models often send an empty string or a null for an argument that they mean to leave out. */
static bool choose_run(exchange *e, json_t *arguments, gb_error *err)
{
    const json_t *named = json_object_get(arguments, "run_id");
    const char *id = gb_json_string(named);
    if (gb_is_id(id))
        return GB_SET_STRING(e->run_id, id);
    if (named && !json_is_null(named) && !(id && !*id))
        return GB_FAIL(err, GB_TOOL_VALIDATION,
                       "run_id must be that of an earlier result, or be left out");
    if (!gb_own_run_id(e->front->run, e->client, e->run_id, err))
        return false;
    json_object_set_new(arguments, "run_id", json_string(e->run_id));
    return true;
}

static bool call_tool(exchange *e, const char *name, json_t **reply, gb_error *err)
{
    gb_mcp_front *front = e->front;
    json_t *given = json_object_get(e->message.params, "arguments");
    if (given && !json_is_null(given) && !json_is_object(given))
        return GB_FAIL(err, GB_TOOL_VALIDATION, "arguments must be an object");
    json_auto_t *arguments = json_is_object(given) ? json_copy(given) : json_object();
    if (!choose_run(e, arguments, err))
        return false;
    const gb_folder_tool *own = front->in ? gb_folder_tool_find(name) : NULL;
    if (own) {
        json_t *value = NULL;
        if (!gb_folder_tool_call(own, front->in, e->client, e->run_id, arguments, &value, err))
            return false;
        *reply = own_reply(e, value, false);
        return true;
    }
    gb_rpc_message amended = e->message;
    json_auto_t *params = amended.params = json_copy(e->message.params);
    json_object_set(params, "arguments", arguments);
    if (!relay(e, &amended, reply, err))
        return false;
    if (front->out)
        gb_out_folder_save(front->out, e->client, name, json_object_get(*reply, "result"));
    return true;
}

static void amend_tools(const gb_mcp_front *front, const json_t *result)
{
    json_t *tools = json_object_get(result, "tools");
    if (!tools)
        return;
    gb_own_run_promise_image(front->run, gb_json_string(json_object_get(
                                             json_object_get(result, "_meta"), GB_MCP_IMAGE_KEY)));
    if (front->in)
        gb_folder_tools_list(front->in, tools);
    for (size_t i = 0; front->out && i < json_array_size(tools); i++)
        gb_out_folder_describe(front->out, json_array_get(tools, i));
}

static bool carry_out(exchange *e, json_t **reply, gb_error *err)
{
    const char *name = gb_mcp_subject(&e->message);
    if (is_method(e, "tools/call") && name)
        return call_tool(e, name, reply, err);
    if (!relay(e, &e->message, reply, err))
        return false;
    const json_t *result = json_object_get(*reply, "result");
    const char *agreed = gb_json_string(json_object_get(result, "protocolVersion"));
    if (is_method(e, "initialize") && agreed)
        copy_agreed(e->front, e->front->agreed, agreed);
    else if (is_method(e, "tools/list"))
        amend_tools(e->front, result);
    return true;
}

static json_t *answer_one(gb_mcp_front *front, const gb_mcp_asker *asker, const json_t *object)
{
    exchange e = {front, .asker = asker};
    json_t *reply = NULL;
    if (!gb_rpc_read(object, &e.message, &reply) || !e.message.id)
        return reply;
    GB_AUTO(gb_client) *client = NULL;
    gb_error err;
    if (!gb_client_duplicate(front->server, &client, &err))
        return describe_failure(&e, &err);
    gb_client_stop_at(client, asker->cancel);
    e.client = client;
    return carry_out(&e, &reply, &err) ? reply : describe_failure(&e, &err);
}

json_t *gb_mcp_front_answer(gb_mcp_front *front, const gb_mcp_asker *asker, const json_t *messages)
{
    if (!json_is_array(messages))
        return answer_one(front, asker, messages);
    json_auto_t *replies = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *reply = answer_one(front, asker, json_array_get(messages, i));
        if (reply)
            json_array_append_new(replies, reply);
    }
    return json_array_size(replies) ? GB_TAKE(replies) : NULL;
}
