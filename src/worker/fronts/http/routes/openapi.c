/* The OpenAPI 3.1 document, made from the tables of routes and tools. */
#include "base/text.h"
#include "worker/calls/failure.h"
#include "worker/calls/tool.h"
#include "worker/fronts/http/events.h"

#include <ctype.h>
#include <string.h>

#define JSON_TYPE "application/json"
#define TOOL_PARAMETER "{tool}"

static json_t *content(const char *type, json_t *schema)
{
    return json_pack("{s:{s:o*}}", type, "schema", schema);
}

static json_t *describe_parameters(const gb_route *route)
{
    json_t *all = json_array();
    for (const char *at = route->path; (at = strchr(at, '{')); at++)
        json_array_append_new(all, json_pack("{s:s%, s:s, s:b, s:{s:s}}", "name", at + 1,
                                             strcspn(at + 1, "}"), "in", "path", "required", true,
                                             "schema", "type", "string"));
    for (const gb_field *field = route->query; field && field->name; field++)
        json_array_append_new(all, json_pack("{s:s, s:s, s:b, s:o}", "name", field->name, "in",
                                             "query", "required", !field->optional, "schema",
                                             gb_schema_of_field(field, true)));
    if (route->upgrade)
        json_array_append_new(all, json_pack("{s:s, s:s, s:b, s:{s:s}}", "name", "Upgrade", "in",
                                             "header", "required", true, "schema", "const",
                                             route->upgrade));
    if (strstr(route->path, "{run}/"))
        json_array_append_new(all, json_pack("{s:s}", "$ref", "#/components/parameters/Epoch"));
    if (strcmp(route->name, "createRun") == 0 || strcmp(route->name, "createSnapshot") == 0 ||
        strcmp(route->name, "process.start") == 0)
        json_array_append_new(
            all, json_pack("{s:s, s:s, s:s, s:{s:s, s:i}}", "name", GB_IDEMPOTENCY_HEADER, "in",
                           "header", "description",
                           "The same request with the same key gets the first answer again.",
                           "schema", "type", "string", "maxLength", GB_IDEMPOTENCY_KEY_MAX));
    return all;
}

/* Alternatives, each with the one scope that it needs. */
static json_t *describe_security(const gb_route *route)
{
    json_t *all = json_array();
    if (!route->open && !route->scopes)
        json_array_append_new(all, json_pack("{s:[]}", "token"));
    for (unsigned scope = 1; scope <= route->scopes; scope <<= 1) {
        GB_AUTO_FREE char *name = gb_scopes_format(route->scopes & scope, "");
        if (*name)
            json_array_append_new(all, json_pack("{s:[s]}", "token", name));
    }
    return all;
}

static json_t *describe_body(const gb_route *route)
{
    if (route->receive)
        return json_pack("{s:o}", "content", content(GB_OCTET_STREAM, NULL));
    if (!route->body && !route->any_body)
        return NULL;
    return json_pack("{s:o}", "content",
                     content(JSON_TYPE, gb_schema_of_object(route->body, route->body != NULL)));
}

/* Returns the content of its reply, which stays the document's. */
static json_t *add_operation(json_t *paths, const gb_route *route)
{
    GB_AUTO_FREE char *status = gb_format("%u", route->upgrade  ? 101
                                                : route->status ? route->status
                                                                : 200);
    json_t *reply = route->upgrade ? json_object()
                    : route->reply_type
                        ? content(route->reply_type, NULL)
                        : content(JSON_TYPE, gb_schema_of_object(route->reply, false));
    // clang-format off
    json_t *operation = json_pack("{s:s, s:s, s:o, s:o, s:o*, s:{s:{s:s, s:o}, s:{s:s}}}",
        "operationId", route->name,
        "summary", route->summary,
        "security", describe_security(route),
        "parameters", describe_parameters(route),
        "requestBody", describe_body(route),
        "responses", status, "description", "Success.", "content", reply,
                     "default", "$ref", "#/components/responses/Error");
    // clang-format on
    GB_AUTO_FREE char *method = gb_copy_string(route->method);
    for (char *at = method; *at; at++)
        *at = (char)tolower(*at);
    if (!json_object_get(paths, route->path))
        json_object_set_new(paths, route->path, json_object());
    json_object_set_new(json_object_get(paths, route->path), method, operation);
    return reply;
}

/* Each tool gets a path of its own, so that it can have its own schemas. */
static void add_tools(json_t *paths, const gb_route *route)
{
    int prefix = (int)(strlen(route->path) - strlen(TOOL_PARAMETER));
    for (size_t i = 0; gb_tools[i]; i++) {
        const gb_tool *tool = gb_tools[i];
        GB_AUTO_FREE char *path = gb_format("%.*s%s", prefix, route->path, tool->name);
        json_t *reply = add_operation(
            paths, &(gb_route){route->method, path, tool->name, tool->description, tool->scope,
                               .body = tool->arguments, .reply = tool->result});
        json_object_update_new(reply, content(GB_EVENT_STREAM, NULL));
    }
    const gb_tool *remote = &gb_remote_tool;
    GB_AUTO_FREE char *path = gb_format("%.*s%s", prefix, route->path, remote->name);
    add_operation(paths, &(gb_route){route->method, path, "callMcpTool", remote->description,
                                     remote->scope, .any_body = true, .reply = remote->result});
}

static json_t *describe_components(void)
{
    // clang-format off
    return json_pack("{s:{s:{s:s, s:s}}, s:{s:{s:s, s:o}}, s:{s:{s:s, s:s, s:s, s:{s:s, s:i}}}}",
        "securitySchemes", "token", "type", "http", "scheme", "bearer",
        "responses", "Error",
            "description", "A failure.",
            "content", content(JSON_TYPE, gb_schema_of_object(gb_failure_fields, false)),
        "parameters", "Epoch",
            "name", "Glovebox-Lease-Epoch",
            "in", "header",
            "description", "The request fails with lease_lost unless this is the run's epoch.",
            "schema", "type", "integer", "minimum", 1);
    // clang-format on
}

static bool document(gb_http_request *request, gb_error *err)
{
    (void)err;
    json_t *paths = json_object();
    for (size_t i = 0; gb_route_tables[i]; i++)
        for (const gb_route *route = gb_route_tables[i]; route->method; route++)
            if (gb_ends_with(route->path, TOOL_PARAMETER))
                add_tools(paths, route);
            else
                add_operation(paths, route);
    return gb_reply_json(request, json_pack("{s:s, s:{s:s, s:s}, s:o, s:o}", "openapi", "3.1.0",
                                            "info", "title", "Glovebox", "version", GB_VERSION,
                                            "paths", paths, "components", describe_components()));
}

const gb_route gb_routes_openapi[] = {
    {"GET", "/openapi.json", "getOpenApi", "This document.", .handle = document},
    {0},
};
