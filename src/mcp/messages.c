#include "mcp/messages.h"

#include "base/error.h"
#include "base/id.h"
#include "base/text.h"

#include <glovebox/workspace.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define TEXT_BYTES_MAX 2048

static bool refuse(json_t **refusal, const json_t *id, gb_rpc_code code, const char *reason)
{
    *refusal = gb_rpc_error(id, code, "%s", reason);
    return false;
}

/* gb_json_parse takes only an object, so a batch is read as the one member of one. */
static bool parse_batch(const char *data, size_t size, json_t **messages, json_t **refusal)
{
    GB_AUTO_BUFFER text = {0};
    gb_buffer_append_text(&text, "{\"\":");
    gb_buffer_append(&text, data, size);
    gb_buffer_append_text(&text, "}");
    json_auto_t *holder = NULL;
    gb_error err;
    if (!gb_json_parse(text.data, text.length, &holder, &err) || json_object_size(holder) != 1)
        return refuse(refusal, NULL, GB_RPC_PARSE_ERROR, "the batch is not valid JSON");
    json_t *batch = json_object_get(holder, "");
    if (json_array_size(batch) < 1 || json_array_size(batch) > GB_MCP_BATCH_MAX) {
        *refusal = gb_rpc_error(NULL, GB_RPC_INVALID_REQUEST, "a batch holds 1 to %d messages",
                                GB_MCP_BATCH_MAX);
        return false;
    }
    *messages = json_incref(batch);
    return true;
}

bool gb_rpc_parse(const char *data, size_t size, json_t **messages, json_t **refusal)
{
    size_t start = 0;
    while (start < size && data[start] && strchr(" \t\r\n", data[start]))
        start++;
    if (start < size && data[start] == '[')
        return parse_batch(data, size, messages, refusal);
    gb_error err;
    return gb_json_parse(data, size, messages, &err) ||
           refuse(refusal, NULL, GB_RPC_PARSE_ERROR, err.message);
}

bool gb_rpc_is_id(const json_t *value)
{
    return json_is_integer(value) ||
           (json_is_string(value) && json_string_length(value) <= GB_MCP_ID_BYTES_MAX);
}

bool gb_rpc_read(const json_t *object, gb_rpc_message *message, json_t **refusal)
{
    *message = (gb_rpc_message){0};
    if (!json_object_get(object, "method") &&
        (json_object_get(object, "result") || json_object_get(object, "error")))
        return true;
    const char *version = gb_json_string(json_object_get(object, "jsonrpc"));
    const char *method = gb_json_string(json_object_get(object, "method"));
    json_t *id = json_object_get(object, "id"), *params = json_object_get(object, "params");
    if (id && !gb_rpc_is_id(id)) {
        *refusal = gb_rpc_error(NULL, GB_RPC_INVALID_REQUEST,
                                "id must be an integer, or a string of up to %d bytes",
                                GB_MCP_ID_BYTES_MAX);
        return false;
    }
    if (!version || strcmp(version, "2.0") != 0 || !method)
        return refuse(refusal, id, GB_RPC_INVALID_REQUEST,
                      "send something like {\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": "
                      "\"tools/list\"}");
    if (json_is_null(params))
        params = NULL;
    if (params && !json_is_object(params))
        return refuse(refusal, id, GB_RPC_INVALID_REQUEST, "params must be an object");
    *message = (gb_rpc_message){id, method, params, json_object_get(params, "_meta")};
    return true;
}

const json_t *gb_mcp_cancelled_id(const gb_rpc_message *message)
{
    bool cancels = message->method && strcmp(message->method, "notifications/cancelled") == 0;
    return cancels ? json_object_get(message->params, "requestId") : NULL;
}

const char *gb_mcp_subject(const gb_rpc_message *message)
{
    if (strcmp(message->method, "resources/read") == 0)
        return gb_json_string(json_object_get(message->params, "uri"));
    bool named =
        strcmp(message->method, "tools/call") == 0 || strcmp(message->method, "prompts/get") == 0;
    return named ? gb_json_string(json_object_get(message->params, "name")) : NULL;
}

json_t *gb_rpc_result(const json_t *id, json_t *result)
{
    return json_pack("{s:s, s:O, s:o}", "jsonrpc", "2.0", "id", id, "result", result);
}

__attribute__((format(printf, 1, 0))) static json_t *format_text(const char *format, va_list values)
{
    char text[TEXT_BYTES_MAX];
    vsnprintf(text, sizeof text, format, values);
    return gb_json_text(text, strlen(text));
}

json_t *gb_rpc_error(const json_t *id, gb_rpc_code code, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    json_t *message = format_text(format, values);
    va_end(values);
    return json_pack("{s:s, s:O*, s:{s:i, s:o}}", "jsonrpc", "2.0", "id", id, "error", "code", code,
                     "message", message);
}

json_t *gb_mcp_tool_result(json_t *value, bool failed)
{
    json_auto_t *owned = value;
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, owned);
    return json_pack("{s:[{s:s, s:s%}], s:O*, s:b}", "content", "type", "text", "text", text.data,
                     text.length, "structuredContent", failed ? NULL : owned, "isError", failed);
}

size_t gb_mcp_weight(const json_t *value)
{
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, value);
    size_t weight = 2 * text.length;
    for (size_t i = 0; i < text.length; i++)
        weight += text.data[i] == '"' || text.data[i] == '\\';
    return weight;
}

void gb_mcp_add_text(json_t *result, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    json_array_append_new(
        json_object_get(result, "content"),
        json_pack("{s:s, s:o}", "type", "text", "text", format_text(format, values)));
    va_end(values);
}

bool gb_mcp_check_session_name(const char *name, gb_error *err)
{
    return gb_is_id(name) ||
           GB_FAIL(err, GB_BAD_REQUEST, "a session's name is 1 to 63 letters, digits, _ and -");
}

const char *gb_mcp_shorten_path(const char *path)
{
    const char *rest = path;
    if (gb_starts_with(rest, GB_WORKSPACE_ROOT "/") || strcmp(rest, GB_WORKSPACE_ROOT) == 0)
        rest += GB_MIN(strlen(rest), strlen(GB_WORKSPACE_ROOT "/"));
    while (gb_starts_with(rest, "./"))
        rest += strlen("./");
    return *rest || rest == path ? rest : ".";
}

json_t *gb_mcp_run_argument(bool has_own_run)
{
    return json_pack("{s:s, s:s}", "type", "string", "description",
                     has_own_run ? "Leave it out." : "From an earlier result, to use its files.");
}

void gb_mcp_add_run_members(json_t *output_schema)
{
    // clang-format off
    json_object_update_new(json_object_get(output_schema, "properties"), json_pack(
        "{s:{s:s, s:s}, s:{s:s, s:s}}",
        "run_id", "type", "string", "description", "The run that the call used.",
        "workspace_fresh", "type", "boolean",
            "description", "The workspace started out empty, and any earlier files are gone."));
    // clang-format on
}
