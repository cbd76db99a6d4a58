#include "worker/egress/mcp/reply.h"

#include "base/error.h"
#include "base/text.h"
#include "worker/common/schema.h"

#include <string.h>

#define DATA_FIELD "data:"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* An error about a request that the server could not read has no id. */
static bool is_response(const json_t *message, json_int_t id)
{
    const json_t *given = json_object_get(message, "id");
    bool ours = json_is_integer(given) && json_integer_value(given) == id;
    if (json_is_object(json_object_get(message, "error")))
        return ours || !given || json_is_null(given);
    return ours && json_is_object(json_object_get(message, "result"));
}

static bool take_message(gb_mcp_reply *reply, gb_error *err)
{
    json_auto_t *message = NULL;
    if (!gb_check_value_count(reply->data.data, reply->data.length, err))
        return GB_FAIL(err, GB_FETCH_FAILED, "its reply holds too many JSON values");
    /* The parser's own message could quote a secret that the server sent back. */
    if (!gb_json_parse(reply->data.data, reply->data.length, &message, err))
        return GB_FAIL(err, GB_FETCH_FAILED, "its reply is not a JSON object of at most %d levels",
                       GB_JSON_DEPTH_MAX);
    if (is_response(message, reply->id))
        reply->message = GB_TAKE(message);
    return true;
}

static bool take_line(gb_mcp_reply *reply, gb_error *err)
{
    gb_buffer *line = &reply->line, *data = &reply->data;
    if (line->length && gb_starts_with(line->data, BYTE_ORDER_MARK))
        gb_buffer_consume(line, strlen(BYTE_ORDER_MARK));
    if (line->length) {
        if (gb_starts_with(line->data, DATA_FIELD)) {
            gb_buffer_append(data, line->data + strlen(DATA_FIELD),
                             line->length - strlen(DATA_FIELD));
            gb_buffer_append_text(data, "\n");
        }
        gb_buffer_truncate(line, 0);
        return true;
    }
    /* A server may open its stream with an event that holds nothing. */
    bool taken =
        !data->length || strspn(data->data, " \n") == data->length || take_message(reply, err);
    gb_buffer_release(data);
    return taken;
}

bool gb_mcp_reply_take_events(gb_mcp_reply *reply, const char *data, size_t size, gb_error *err)
{
    for (size_t at = 0; at < size && !reply->message; at++) {
        size_t start = at;
        while (at < size && data[at] != '\r' && data[at] != '\n')
            at++;
        gb_buffer_append(&reply->line, data + start, at - start);
        bool second_half = reply->after_return && at == start && data[at] == '\n';
        reply->after_return = at < size && data[at] == '\r';
        if (at < size && !second_half && !take_line(reply, err))
            return false;
    }
    return true;
}

void gb_mcp_reply_take_body(gb_mcp_reply *reply, const char *data, size_t size)
{
    gb_buffer_append(&reply->data, data, size);
}

bool gb_mcp_reply_end_body(gb_mcp_reply *reply, gb_error *err)
{
    return !reply->data.length || take_message(reply, err);
}

void gb_mcp_reply_release(gb_mcp_reply *reply)
{
    json_decref(GB_TAKE(reply->message));
    gb_buffer_release(&reply->line);
    gb_buffer_release(&reply->data);
}

json_t *gb_mcp_reply_tool_result(const json_t *result)
{
    const json_t *content = json_object_get(result, "content");
    json_t *attachments = json_array();
    GB_AUTO_BUFFER text = {0};
    for (size_t i = 0; i < json_array_size(content); i++) {
        json_t *block = json_array_get(content, i);
        const json_t *words = json_object_get(block, "text");
        const char *type = gb_json_string(json_object_get(block, "type"));
        if (type && strcmp(type, "text") == 0 && json_is_string(words)) {
            gb_buffer_append_text(&text, text.length ? "\n" : "");
            gb_buffer_append(&text, json_string_value(words), json_string_length(words));
        } else if (type) {
            json_array_append(attachments, block);
        }
    }
    return json_pack("{s:o, s:O?, s:o, s:b}", "text", gb_json_text(text.data, text.length), "json",
                     json_object_get(result, "structuredContent"), "attachments", attachments,
                     "is_error", json_is_true(json_object_get(result, "isError")));
}
