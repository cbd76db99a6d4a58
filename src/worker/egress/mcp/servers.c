#include "worker/egress/mcp/servers.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/text.h"
#include "worker/egress/mcp/listing.h"

#include <string.h>

#define FLAT_NAME_MAX 64
#define DIGEST_LENGTH 8
#define SERVER_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define SELECT_SERVERS                                                                             \
    "SELECT name, url, credential, revision, tools, created_at, listed_at FROM mcp_servers "       \
    "WHERE tenant_id = $1"

void gb_mcp_server_release(gb_mcp_server *server)
{
    free(server->url);
    json_decref(server->tools);
    *server = (gb_mcp_server){0};
}

void gb_mcp_servers_release(gb_mcp_servers *servers)
{
    while (servers->count)
        gb_mcp_server_release(&servers->items[--servers->count]);
}

bool gb_is_mcp_server_name(const char *name)
{
    size_t length = strspn(name, SERVER_CHARACTERS);
    return name[0] >= 'a' && length > 0 && length <= GB_MCP_SERVER_NAME_MAX && !name[length];
}

static void read_row(const gb_rows *rows, size_t row, gb_mcp_server *server)
{
    const char *tools = gb_rows_text(rows, row, 4);
    *server = (gb_mcp_server){.url = gb_copy_string(gb_rows_text(rows, row, 1)),
                              .tools = tools ? json_loads(tools, JSON_ALLOW_NUL, NULL) : NULL,
                              .created_at_ms = gb_rows_number(rows, row, 5),
                              .listed_at_ms = gb_rows_number(rows, row, 6)};
    GB_SET_STRING(server->name, gb_rows_text(rows, row, 0));
    GB_SET_STRING(server->credential, gb_rows_text(rows, row, 2));
    GB_SET_STRING(server->revision, gb_rows_text(rows, row, 3));
}

static bool refuse_name(gb_error *err)
{
    return GB_FAIL(err, GB_NOT_FOUND,
                   "the tenant has no MCP server of that name: POST /v1/mcp-servers adds one");
}

bool gb_mcp_server_find(gb_db *db, const char *tenant_id, const char *name, gb_mcp_server *server,
                        gb_error *err)
{
    GB_DB_FOR(tenant_id);
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_is_mcp_server_name(name))
        return refuse_name(err);
    if (!gb_db_run(db, SELECT_SERVERS " AND name = $2",
                   GB_VALUES(GB_SQL_TEXT(tenant_id), GB_SQL_TEXT(name)), &rows, err))
        return false;
    if (gb_rows_count(rows) == 0)
        return refuse_name(err);
    read_row(rows, 0, server);
    return true;
}

bool gb_mcp_servers_list(gb_db *db, const char *tenant_id, gb_mcp_servers *servers, gb_error *err)
{
    GB_DB_FOR(tenant_id);
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db, SELECT_SERVERS " ORDER BY name LIMIT $2",
                   GB_VALUES(GB_SQL_TEXT(tenant_id), GB_SQL_NUMBER(GB_MCP_SERVERS_MAX)), &rows,
                   err))
        return false;
    for (servers->count = 0; servers->count < gb_rows_count(rows); servers->count++)
        read_row(rows, servers->count, &servers->items[servers->count]);
    return true;
}

bool gb_mcp_server_check_room(gb_db *db, const char *tenant_id, const char *name, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    return gb_db_run(db, "SELECT COUNT(*) FROM mcp_servers WHERE tenant_id = $1 AND name <> $2",
                     GB_VALUES(GB_SQL_TEXT(tenant_id), GB_SQL_TEXT(name)), &rows, err) &&
           (gb_rows_number(rows, 0, 0) < GB_MCP_SERVERS_MAX ||
            GB_FAIL(err, GB_QUOTA_EXCEEDED, "a tenant may have %d MCP servers: remove one first",
                    GB_MCP_SERVERS_MAX));
}

typedef struct addition {
    const char *tenant_id;
    const gb_mcp_server *server;
} addition;

static bool insert(gb_db *tx, void *context, gb_error *err)
{
    const addition *given = context;
    const gb_mcp_server *server = given->server;
    return gb_mcp_server_check_room(tx, given->tenant_id, server->name, err) &&
           gb_db_run(tx,
                     "INSERT INTO mcp_servers (tenant_id, name, url, credential, created_at) "
                     "VALUES ($1, $2, $3, $4, $5) ON CONFLICT (tenant_id, name) DO UPDATE SET "
                     "url = $3, credential = $4, created_at = $5, revision = '', tools = NULL, "
                     "listed_at = NULL",
                     GB_VALUES(GB_SQL_TEXT(given->tenant_id), GB_SQL_TEXT(server->name),
                               GB_SQL_TEXT(server->url), GB_SQL_TEXT(server->credential),
                               GB_SQL_NUMBER(server->created_at_ms)),
                     NULL, err) &&
           (!server->tools || gb_mcp_server_store_listing(tx, given->tenant_id, server, err));
}

bool gb_mcp_server_store(gb_db *db, const char *tenant_id, const gb_mcp_server *server,
                         gb_error *err)
{
    GB_DB_FOR(tenant_id);
    GB_AUTO_FREE char *lock = gb_format("mcp %s", tenant_id);
    return gb_db_transact(db, lock, GB_DB_SYNCED, insert, &(addition){tenant_id, server}, err);
}

bool gb_mcp_server_store_listing(gb_db *db, const char *tenant_id, const gb_mcp_server *server,
                                 gb_error *err)
{
    GB_AUTO_BUFFER tools = {0};
    gb_json_append(&tools, server->tools);
    return gb_db_run(db,
                     "UPDATE mcp_servers SET revision = $5, tools = $6, listed_at = $7 "
                     "WHERE tenant_id = $1 AND name = $2 AND url = $3 AND created_at = $4",
                     GB_VALUES(GB_SQL_TEXT(tenant_id), GB_SQL_TEXT(server->name),
                               GB_SQL_TEXT(server->url), GB_SQL_NUMBER(server->created_at_ms),
                               GB_SQL_TEXT(server->revision), GB_SQL_TEXT(tools.data),
                               GB_SQL_NUMBER(server->listed_at_ms)),
                     NULL, err);
}

bool gb_mcp_server_remove(gb_db *db, const char *tenant_id, const char *name, gb_error *err)
{
    GB_DB_FOR(tenant_id);
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_is_mcp_server_name(name))
        return refuse_name(err);
    return gb_db_run(db,
                     "DELETE FROM mcp_servers WHERE tenant_id = $1 AND name = $2 RETURNING name",
                     GB_VALUES(GB_SQL_TEXT(tenant_id), GB_SQL_TEXT(name)), &rows, err) &&
           (gb_rows_count(rows) > 0 || refuse_name(err));
}

bool gb_mcp_tool_split(const char *name, char server[GB_MCP_SERVER_NAME_MAX + 1], const char **tool)
{
    if (!gb_starts_with(name, GB_MCP_TOOL_PREFIX) && !gb_starts_with(name, GB_MCP_FLAT_PREFIX))
        return false;
    const char *start = name + strlen(GB_MCP_TOOL_PREFIX);
    size_t length = strspn(start, SERVER_CHARACTERS);
    if (length == 0 || length > GB_MCP_SERVER_NAME_MAX || start[length] != start[-1])
        return false;
    gb_set_string(server, length + 1, start);
    *tool = start + length + 1;
    return gb_is_mcp_tool_name(*tool);
}

char *gb_mcp_tool_flat_name(const char *server, const char *tool)
{
    GB_AUTO_FREE char *whole = gb_format(GB_MCP_FLAT_PREFIX "%s_%s", server, tool);
    if (strlen(whole) <= FLAT_NAME_MAX && !strchr(whole, '.'))
        return GB_TAKE(whole);
    char sha256[GB_SHA256_SIZE];
    gb_sha256(tool, strlen(tool), sha256);
    for (char *dot = whole; (dot = strchr(dot, '.'));)
        *dot = '_';
    return gb_format("%.*s_%.*s", FLAT_NAME_MAX - DIGEST_LENGTH - 1, whole, DIGEST_LENGTH, sha256);
}

bool gb_mcp_tool_unflatten(gb_db *db, const char *tenant_id, const char *flat, char **name,
                           gb_error *err)
{
    char server_name[GB_MCP_SERVER_NAME_MAX + 1];
    const char *tool;
    GB_AUTO_MCP_SERVER server = {0};
    if (!gb_mcp_tool_split(flat, server_name, &tool))
        return refuse_name(err);
    if (!gb_mcp_server_find(db, tenant_id, server_name, &server, err))
        return false;
    bool found = !server.tools; /* Its first call will tell. */
    for (size_t i = 0; !found && i < json_array_size(server.tools); i++) {
        tool = gb_member_text(json_array_get(server.tools, i), "name");
        GB_AUTO_FREE char *known = gb_mcp_tool_flat_name(server.name, tool);
        found = strcmp(known, flat) == 0;
    }
    if (!found)
        return GB_FAIL(err, GB_NOT_FOUND, "MCP server %s has no such tool", server.name);
    *name = gb_format(GB_MCP_TOOL_PREFIX "%s.%s", server.name, tool);
    return true;
}
