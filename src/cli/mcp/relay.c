#include "cli/mcp/relay.h"

#include "base/error.h"
#include "base/strings.h"
#include "base/text.h"
#include "cli/events.h"

#include <string.h>

#define HEADER_BYTES_MAX 1024

typedef struct reception {
    gb_client *client;
    const gb_mcp_asker *asker;
    bool streamed;
    gb_events events;
    gb_buffer body;
    json_t *reply;
} reception;

static void release(reception *r)
{
    gb_events_release(&r->events);
    gb_buffer_release(&r->body);
    json_decref(r->reply);
}

static bool on_accepted(void *context, gb_error *err)
{
    (void)err;
    reception *r = context;
    const char *type = gb_client_header(r->client, "Content-Type");
    r->streamed = type && gb_starts_with(type, "text/event-stream");
    return true;
}

static bool on_event(void *context, const char *name, const char *data, size_t size, gb_error *err)
{
    (void)name;
    reception *r = context;
    json_auto_t *message = NULL;
    if (!gb_json_parse(data, size, &message, err))
        return GB_WRAP(err, "in the server's reply");
    if (json_object_get(message, "method"))
        r->asker->notify(r->asker->context, message);
    else if (!r->reply)
        r->reply = GB_TAKE(message);
    return true;
}

static bool consume(void *context, const void *data, size_t size, gb_error *err)
{
    reception *r = context;
    if (r->streamed)
        return gb_events_feed(&r->events, data, size, err);
    if (r->body.length + size > GB_EVENT_BYTES_MAX)
        return GB_FAIL(err, GB_TOO_LARGE, "the server's reply is longer than %d MiB",
                       GB_EVENT_BYTES_MAX >> 20);
    gb_buffer_append(&r->body, data, size);
    return true;
}

/* A value that could not stand in a header as it is goes in base64. */
static void add_header(gb_strings *headers, const char *name, const char *value)
{
    if (!value)
        return;
    size_t length = strnlen(value, HEADER_BYTES_MAX);
    bool plain = *value && *value != '=';
    for (size_t i = 0; i < length; i++)
        plain &= value[i] > ' ' && value[i] <= '~';
    GB_AUTO_BUFFER line = {0};
    gb_buffer_printf(&line, "%s: %s", name, plain ? "" : "=?base64?");
    (plain ? gb_buffer_append : gb_append_base64)(&line, value, length);
    gb_buffer_append_text(&line, plain ? "" : "?=");
    gb_strings_adopt(headers, gb_buffer_take(&line));
}

bool gb_mcp_relay(gb_client *client, const char *target, const char *agreed, const char *own_run,
                  const gb_mcp_asker *asker, const gb_rpc_message *message, json_t **reply,
                  gb_error *err)
{
    const char *version = gb_json_string(json_object_get(message->meta, GB_MCP_VERSION_KEY));
    GB_AUTO_STRINGS headers = {0};
    add_header(&headers, "MCP-Protocol-Version", version || !*agreed ? version : agreed);
    add_header(&headers, "Mcp-Method", message->method);
    add_header(&headers, "Mcp-Name", gb_mcp_subject(message));
    add_header(&headers, GB_MCP_OWN_RUN_HEADER, *own_run ? own_run : GB_MCP_NO_RUN_YET);
    json_auto_t *body = json_pack("{s:s, s:O, s:s, s:O*}", "jsonrpc", "2.0", "id", message->id,
                                  "method", message->method, "params", message->params);
    json_auto_t *refusal = NULL;
    GB_CLEANUP(release) reception r = {client, asker, .events.on_event = on_event};
    r.events.context = &r;
    const gb_request request = {"POST",
                                target,
                                "application/json, text/event-stream",
                                .headers = gb_strings_vector(&headers),
                                .context = &r,
                                .json = body,
                                .on_accepted = on_accepted,
                                .consume = consume,
                                .refusal = &refusal};
    if (!gb_client_send(client, &request, NULL, err)) {
        if (!json_object_get(refusal, "jsonrpc"))
            return false;
        r.reply = GB_TAKE(refusal);
    } else if (!r.streamed && !on_event(&r, "", r.body.data, r.body.length, err)) {
        return false;
    }
    if (!r.reply)
        return GB_FAIL(err, GB_OUTCOME_UNKNOWN, "the server ended the request without a reply");
    *reply = GB_TAKE(r.reply);
    return true;
}
