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

static json_t *event_stream(void)
{
    return content(GB_EVENT_STREAM, json_pack("{s:s}", "type", "string"));
}

/* Takes `reply`, which may be NULL. */
static json_t *response(const char *description, json_t *reply)
{
    return json_pack("{s:s, s:o*}", "description", description, "content", reply);
}

static json_t *reference(const char *target)
{
    return json_pack("{s:o}", "$ref", json_sprintf("#/components/%s", target));
}

static json_t *describe_parameters(const gb_route *route)
{
    json_t *all = json_array();
    for (const char *at = route->path; (at = strchr(at, '{')); at++)
        json_array_append_new(all, json_pack("{s:s%, s:s, s:b, s:{s:s}}", "name", at + 1,
                                             strcspn(at + 1, "}"), "in", "path", "required", true,
                                             "schema", "type", "string"));
    for (const gb_field *field = route->query; field && field->name; field++)
        json_array_append_new(all, json_pack("{s:s, s:s, s:b, s:b, s:o}", "name", field->name, "in",
                                             "query", "required", !field->optional,
                                             "allowEmptyValue", field->optional, "schema",
                                             gb_schema_of_field(field, true)));
    if (route->upgrade)
        json_array_append_new(all, json_pack("{s:s, s:s, s:b, s:{s:s}}", "name", "Upgrade", "in",
                                             "header", "required", true, "schema", "const",
                                             route->upgrade));
    if (strstr(route->path, "{run}/") && (route->call || strcmp(route->method, "GET") != 0))
        json_array_append_new(all, reference("parameters/Epoch"));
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

/* In a request, null stands for an absent member. It recurses as deep as the tables nest. */
static void admit_nulls(const gb_field *fields, json_t *schema) // NOLINT(misc-no-recursion)
{
    for (const gb_field *field = fields; field && field->name; field++) {
        json_t *member = json_object_get(json_object_get(schema, "properties"), field->name);
        admit_nulls(field->members, member);
        if (!field->optional || field->nullable)
            continue;
        json_object_set_new(member, "type",
                            json_pack("[O, s]", json_object_get(member, "type"), "null"));
        if (field->choices)
            json_array_append_new(json_object_get(member, "enum"), json_null());
    }
}

static json_t *describe_body(const gb_route *route)
{
    if (route->receive)
        return json_pack("{s:o}", "content", content(GB_OCTET_STREAM, NULL));
    if (!route->body && !route->any_body)
        return NULL;
    json_t *schema = gb_schema_of_object(route->body, route->body != NULL);
    admit_nulls(route->body, schema);
    return json_pack("{s:b, s:o}", "required", json_object_get(schema, "required") != NULL,
                     "content", content(JSON_TYPE, schema));
}

/* Its messages are JSON-RPC's, alone or in a batch, and so are some of its failures. */
static void describe_mcp(json_t *operation, json_t *responses)
{
    json_auto_t *messages = json_pack("{s:[s, s]}", "type", "object", "array");
    json_object_set_new(operation, "requestBody",
                        json_pack("{s:b, s:o}", "required", true, "content",
                                  content(JSON_TYPE, json_incref(messages))));
    json_t *answer = content(JSON_TYPE, json_incref(messages));
    json_object_update_new(answer, event_stream());
    json_auto_t *refusal = response("A JSON-RPC error, or a failure.",
                                    content(JSON_TYPE, gb_schema_of_object(NULL, false)));
    json_object_update_new(responses,
                           json_pack("{s:o, s:o, s:O, s:O}", "200", response("Success.", answer),
                                     "202", response("There is nothing to answer.", NULL), "400",
                                     refusal, "404", refusal));
}

/* An artifact comes with its own media type. */
static void describe_download(json_t *operation, json_t *responses)
{
    static const char *const headers[] = {"Range", "If-Range", "If-None-Match"};
    for (size_t i = 0; i < GB_COUNT(headers); i++)
        json_array_append_new(json_object_get(operation, "parameters"),
                              json_pack("{s:s, s:s, s:{s:s}}", "name", headers[i], "in", "header",
                                        "schema", "type", "string"));
    json_object_update_new(responses, json_pack("{s:o, s:o, s:o}", "200",
                                                response("Success.", content("*/*", NULL)), "206",
                                                response("The range.", content("*/*", NULL)), "304",
                                                response("The ETag matches.", NULL)));
}

/* Returns it, though it stays the document's. */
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
    json_t *responses = json_pack("{s:o, s:o, s:o, s:o}",
        status, response("Success.", reply),
        "414", reference("responses/HeadTooLarge"),
        "431", reference("responses/HeadTooLarge"),
        "default", reference("responses/Error"));
    json_t *operation = json_pack("{s:s, s:s, s:o, s:o, s:o*, s:o}",
        "operationId", route->name,
        "summary", route->summary,
        "security", describe_security(route),
        "parameters", describe_parameters(route),
        "requestBody", describe_body(route),
        "responses", responses);
    // clang-format on
    if (strcmp(route->name, "mcp") == 0)
        describe_mcp(operation, responses);
    else if (strcmp(route->name, "downloadArtifact") == 0)
        describe_download(operation, responses);
    GB_AUTO_FREE char *method = gb_copy_string(route->method);
    for (char *at = method; *at; at++)
        *at = (char)tolower(*at);
    if (!json_object_get(paths, route->path))
        json_object_set_new(paths, route->path, json_object());
    json_object_set_new(json_object_get(paths, route->path), method, operation);
    return operation;
}

/* Each tool gets a path of its own, so that it can have its own schemas. */
static void add_tools(json_t *paths, const gb_route *route)
{
    int prefix = (int)(strlen(route->path) - strlen(TOOL_PARAMETER));
    for (size_t i = 0; gb_tools[i]; i++) {
        const gb_tool *tool = gb_tools[i];
        GB_AUTO_FREE char *path = gb_format("%.*s%s", prefix, route->path, tool->name);
        json_t *operation = add_operation(
            paths, &(gb_route){route->method, path, tool->name, tool->description, tool->scope,
                               .body = tool->arguments, .reply = tool->result});
        json_t *success = json_object_get(json_object_get(operation, "responses"), "200");
        json_object_update_new(json_object_get(success, "content"), event_stream());
        json_object_set_new(json_object_get(operation, "requestBody"), "description",
                            json_string("An optional argument that is empty counts as absent, "
                                        "except for the text of artifact.export."));
    }
    const gb_tool *remote = &gb_remote_tool;
    GB_AUTO_FREE char *path = gb_format("%.*s%s", prefix, route->path, remote->name);
    add_operation(paths, &(gb_route){route->method, path, "callMcpTool", remote->description,
                                     remote->scope, .any_body = true, .reply = remote->result});
}

static json_t *describe_components(void)
{
    // clang-format off
    return json_pack("{s:{s:{s:s, s:s}}, s:{s:o, s:o}, s:{s:{s:s, s:s, s:s, s:{s:s, s:i}}}}",
        "securitySchemes", "token", "type", "http", "scheme", "bearer",
        "responses",
            "Error", response("A failure.",
                              content(JSON_TYPE, gb_schema_of_object(gb_failure_fields, false))),
            "HeadTooLarge", response("The request's head is too large. The body is no JSON.", NULL),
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
