/* The tools over HTTP. */
#include "base/text.h"
#include "worker/calls/remote_tool.h"
#include "worker/calls/tool.h"
#include "worker/fronts/http/events.h"

#include <string.h>

static void start_output(void *stream)
{
    gb_event_stream_open(stream);
}

static bool send_output(void *stream, gb_stream which, const void *data, size_t size)
{
    GB_AUTO_BUFFER encoded = {0};
    gb_append_base64(&encoded, data, size);
    return gb_event_stream_send(stream, which == GB_STDOUT ? "stdout" : "stderr", &encoded);
}

static bool call_streamed(gb_http_request *request, const gb_caller *plain, gb_event_stream *stream,
                          gb_error *err)
{
    gb_output_sink sink = {stream, start_output, send_output};
    gb_caller caller = *plain;
    caller.sink = &sink;
    caller.idempotency_key = gb_http_header(request, GB_IDEMPOTENCY_HEADER);
    json_auto_t *result = NULL;
    if (!gb_tool_call(request->worker, &caller, request->parameters[1], request->body, &result,
                      err))
        return false;
    gb_event_stream_send_json(stream, "result", result);
    return true;
}

static bool call(gb_http_request *request, gb_error *err)
{
    const char *accept = gb_http_header(request, "Accept");
    if (accept && strcasestr(accept, GB_EVENT_STREAM)) {
        /* A reader such as a pager may pause for as long as a command can run. */
        request->stall_timeout_ms +=
            (int64_t)request->worker->config->sandbox.ceilings.wall_clock_seconds * 1000;
        return gb_reply_events(request, call_streamed, err);
    }
    gb_caller caller;
    json_t *result = NULL;
    if (!gb_http_caller(request, &caller, err))
        return false;
    caller.idempotency_key = gb_http_header(request, GB_IDEMPOTENCY_HEADER);
    return gb_tool_call(request->worker, &caller, request->parameters[1], request->body, &result,
                        err) &&
           gb_reply_json(request, result);
}

static const gb_field tool_fields[] = {
    {"name", .type = GB_STRING},
    {"description", .type = GB_STRING},
    {"scope", .type = GB_STRING},
    {"side_effect", .type = GB_STRING},
    {"risk", .type = GB_STRING},
    {"idempotency", .type = GB_STRING},
    {"input_schema", GB_OBJECT, .about = "JSON Schema of the arguments."},
    {"output_schema", GB_OBJECT, .about = "JSON Schema of the result."},
    {0},
};

static const gb_field list_fields[] = {
    {"tools", GB_ARRAY, .element = &(const gb_field){.type = GB_OBJECT, .members = tool_fields}},
    {0},
};

/* Takes the schema. */
static json_t *describe(const gb_tool *tool, const char *name, const char *description,
                        json_t *input_schema)
{
    GB_AUTO_FREE char *scope = gb_scopes_format(tool->scope, ",");
    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:s, s:o, s:o}", "name", name, "description",
                     description, "scope", scope, "side_effect", tool->side_effect, "risk",
                     tool->risk, "idempotency", tool->idempotency, "input_schema", input_schema,
                     "output_schema", gb_schema_of_object(tool->result, false));
}

static bool list(gb_http_request *request, gb_error *err)
{
    json_auto_t *remote = NULL;
    if (!gb_remote_tools_list(request->worker->db, request->principal.tenant_id, false, &remote,
                              err))
        return false;
    json_t *tools = json_array();
    for (const gb_tool *const *tool = gb_tools; *tool; tool++)
        json_array_append_new(tools, describe(*tool, (*tool)->name, (*tool)->description,
                                              gb_schema_of_object((*tool)->arguments, true)));
    for (size_t i = 0; i < json_array_size(remote); i++) {
        const json_t *tool = json_array_get(remote, i);
        json_array_append_new(tools, describe(&gb_remote_tool, gb_member_text(tool, "name"),
                                              gb_member_text(tool, "description"),
                                              json_incref(json_object_get(tool, "input_schema"))));
    }
    return gb_reply_json(request, json_pack("{s:o}", "tools", tools));
}

const gb_route gb_routes_tools[] = {
    {"GET", "/v1/tools", "listTools", "Lists the tools, with their schemas.", .reply = list_fields,
     .handle = list},
    {"POST", "/v1/runs/{run}/tools/{tool}", "callTool", "Calls a tool.", .any_body = true,
     .handle = call},
    {0},
};
