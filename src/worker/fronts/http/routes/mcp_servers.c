/* A tenant's own MCP servers. No tool leads here. */
#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "worker/calls/audit.h"
#include "worker/egress/boundary.h"
#include "worker/egress/consent.h"
#include "worker/egress/mcp/client.h"
#include "worker/fronts/http/route.h"

#include <string.h>

#define URL_BYTES_MAX 2048

static json_t *describe(const gb_mcp_server *server)
{
    json_t *names = json_array();
    for (size_t i = 0; i < json_array_size(server->tools); i++)
        json_array_append_new(
            names, json_sprintf(GB_MCP_TOOL_PREFIX "%s.%s", server->name,
                                gb_member_text(json_array_get(server->tools, i), "name")));
    // clang-format off
    return json_pack("{s:s, s:s, s:s?, s:s?, s:o, s:o, s:o}",
                     "name", server->name,
                     "url", server->url,
                     "credential", *server->credential ? server->credential : NULL,
                     "protocol_version", *server->revision ? server->revision : NULL,
                     "tools", names,
                     "created_at", gb_json_time(server->created_at_ms),
                     "listed_at", gb_json_time(server->listed_at_ms));
    // clang-format on
}

/* A change is audited as a call that belongs to no run. */
static bool begin(gb_http_request *request, const char *action, const json_t *audited,
                  gb_run_call *call, gb_error *err)
{
    *call =
        (gb_run_call){request->worker, .tool = action, .started_ms = gb_now_ms(), .exit_code = -1};
    gb_new_id(call->id);
    GB_SET_STRING(call->run.tenant_id, request->principal.tenant_id);
    return gb_http_caller(request, &call->caller, err) && gb_audit_begin(call, audited, err);
}

/* Under `ask`, whoever may approve is the second yes. For anyone else the listing is left to the
 * first call that a person approves. */
static bool admit(gb_run_call *call, gb_mcp_server *server, gb_error *err)
{
    gb_worker *worker = call->worker;
    const char *tenant_id = call->run.tenant_id;
    GB_AUTO_SETTINGS settings = gb_boundary_settings(worker->boundary, tenant_id);
    GB_AUTO_SLOT slot = {0};
    GB_AUTO_MCP_CLIENT client = {0};
    if (!gb_consent_check_run(&settings, GB_GRANT_NETWORK, err) ||
        !gb_mcp_server_check_room(worker->db, tenant_id, server->name, err) ||
        !gb_mcp_client_open(call, server, &client, err))
        return false;
    if (settings.sandbox_network == GB_PERMISSION_ASK &&
        !(call->caller.principal->scopes & GB_SCOPE_APPROVE))
        return true;
    return gb_quotas_take_slot(worker->quotas, tenant_id, GB_WORK_TRANSFER, call->caller.cancel,
                               &slot, err) &&
           gb_mcp_client_list(&client, err);
}

static bool add(gb_http_request *request, gb_error *err)
{
    const char *credential = gb_member_text(request->body, "credential");
    GB_AUTO_MCP_SERVER server = {.url = gb_copy_string(gb_member_text(request->body, "url")),
                                 .created_at_ms = gb_wall_ms()};
    GB_SET_STRING(server.name, gb_member_text(request->body, "name"));
    GB_SET_STRING(server.credential, credential ? credential : "");
    /* A query may hold a key. */
    json_auto_t *audited = json_pack("{s:s, s:s%, s:s*}", "name", server.name, "url", server.url,
                                     strcspn(server.url, "?#"), "credential", credential);
    gb_run_call call;
    if (!begin(request, "mcp_servers.add", audited, &call, err))
        return false;
    bool added = admit(&call, &server, err) &&
                 gb_mcp_server_store(request->worker->db, call.run.tenant_id, &server, err);
    gb_audit_end(&call, added ? GB_OK : err->status);
    return added && gb_reply_json(request, describe(&server));
}

static bool list(gb_http_request *request, gb_error *err)
{
    GB_AUTO_MCP_SERVERS servers = {0};
    if (!gb_mcp_servers_list(request->worker->db, request->principal.tenant_id, &servers, err))
        return false;
    json_t *described = json_array();
    for (size_t i = 0; i < servers.count; i++)
        json_array_append_new(described, describe(&servers.items[i]));
    return gb_reply_json(request, json_pack("{s:o}", "mcp_servers", described));
}

static bool show(gb_http_request *request, gb_error *err)
{
    GB_AUTO_MCP_SERVER server = {0};
    return gb_mcp_server_find(request->worker->db, request->principal.tenant_id,
                              request->parameters[0], &server, err) &&
           gb_reply_json(request, describe(&server));
}

static bool remove_one(gb_http_request *request, gb_error *err)
{
    gb_db *db = request->worker->db;
    GB_AUTO_MCP_SERVER server = {0};
    if (!gb_mcp_server_find(db, request->principal.tenant_id, request->parameters[0], &server, err))
        return false;
    json_auto_t *audited = json_pack("{s:s}", "name", server.name);
    gb_run_call call;
    if (!begin(request, "mcp_servers.remove", audited, &call, err))
        return false;
    bool removed = gb_mcp_server_remove(db, call.run.tenant_id, server.name, err);
    gb_audit_end(&call, removed ? GB_OK : err->status);
    return removed && gb_reply_json(request, describe(&server));
}

static bool check_name(const gb_config *config, const json_t *name, gb_error *err)
{
    (void)config;
    return gb_is_mcp_server_name(json_string_value(name)) ||
           GB_FAIL(err, GB_BAD_REQUEST,
                   "name takes up to %d lower-case letters, digits and hyphens, and starts with a "
                   "letter",
                   GB_MCP_SERVER_NAME_MAX);
}

static bool check_url(const gb_config *config, const json_t *text, gb_error *err)
{
    (void)config;
    GB_AUTO_URL url = {0};
    if (gb_url_read(NULL, json_string_value(text), &url, err))
        return true;
    err->status = GB_BAD_REQUEST;
    return false;
}

static const gb_field add_fields[] = {
    {"name", GB_STRING, .about = "Its tools become mcp.NAME.TOOL.", .check = check_name},
    {"url", GB_STRING, .about = "Its Streamable HTTP endpoint, on a host that the operator lists.",
     .maximum = URL_BYTES_MAX, .check = check_url},
    {"credential", GB_STRING, .about = "The name of a secret that the operator set up.",
     .optional = true, .minimum = 1, .maximum = GB_ID_SIZE - 1},
    {0},
};

static const gb_field server_fields[] = {
    {"name", .type = GB_STRING},
    {"url", .type = GB_STRING},
    {"credential", GB_STRING, .nullable = true},
    {"protocol_version", GB_STRING, .nullable = true},
    {"tools", GB_ARRAY, .about = "Their names. GET /v1/tools describes them.",
     .element = &(const gb_field){.type = GB_STRING}},
    {"created_at", .type = GB_STRING},
    {"listed_at", GB_STRING, .about = "Null until a person has approved a call of it.",
     .nullable = true},
    {0},
};

static const gb_field list_fields[] = {
    {"mcp_servers", GB_ARRAY,
     .element = &(const gb_field){.type = GB_OBJECT, .members = server_fields}},
    {0},
};

const gb_route gb_routes_mcp_servers[] = {
    {"POST", "/v1/mcp-servers", "addMcpServer",
     "Adds an MCP server, or replaces the one of that name, and lists its tools.",
     GB_SCOPE_MCP_CONFIGURE, .body = add_fields, .status = 201, .reply = server_fields,
     .handle = add},
    {"GET", "/v1/mcp-servers", "listMcpServers", "Lists the tenant's MCP servers.",
     GB_SCOPE_MCP_CONFIGURE, .reply = list_fields, .handle = list},
    {"GET", "/v1/mcp-servers/{name}", "getMcpServer", "Shows one of the tenant's MCP servers.",
     GB_SCOPE_MCP_CONFIGURE, .reply = server_fields, .handle = show},
    {"DELETE", "/v1/mcp-servers/{name}", "removeMcpServer", "Removes an MCP server and its tools.",
     GB_SCOPE_MCP_CONFIGURE, .reply = server_fields, .handle = remove_one},
    {0},
};
