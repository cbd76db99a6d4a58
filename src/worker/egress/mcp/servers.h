/* Tenants' MCP servers, as the database holds them, and the names of their tools. The tool TOOL of
 * the server NAME is mcp.NAME.TOOL. Its flat name, for MCP clients, is mcp_NAME_TOOL. */
#ifndef GB_WORKER_EGRESS_MCP_SERVERS_H
#define GB_WORKER_EGRESS_MCP_SERVERS_H

#include "db/db.h"
#include "worker/common/schema.h"

#define GB_MCP_SERVERS_MAX 16 /* of one tenant */
#define GB_MCP_SERVER_NAME_MAX 24
#define GB_MCP_TOOL_PREFIX "mcp."
#define GB_MCP_FLAT_PREFIX "mcp_"

/* All zero is none. */
typedef struct gb_mcp_server {
    char name[GB_MCP_SERVER_NAME_MAX + 1];
    char *url;
    char credential[GB_ID_SIZE]; /* its name, or empty */
    char revision[16];           /* of the protocol; empty until it has been listed */
    json_t *tools;               /* as in listing.h; NULL until then */
    int64_t created_at_ms, listed_at_ms;
} gb_mcp_server;

typedef struct gb_mcp_servers {
    gb_mcp_server items[GB_MCP_SERVERS_MAX];
    size_t count;
} gb_mcp_servers;

#define GB_AUTO_MCP_SERVER GB_CLEANUP(gb_mcp_server_release) gb_mcp_server
#define GB_AUTO_MCP_SERVERS GB_CLEANUP(gb_mcp_servers_release) gb_mcp_servers

void gb_mcp_server_release(gb_mcp_server *server);
void gb_mcp_servers_release(gb_mcp_servers *servers);

/* [a-z][a-z0-9-]{0,23}, so that either form of a tool's name can be split. */
bool gb_is_mcp_server_name(const char *name);

/* Both are in order of name. The first fails with GB_NOT_FOUND. */
bool gb_mcp_server_find(gb_db *db, const char *tenant_id, const char *name, gb_mcp_server *server,
                        gb_error *err);
bool gb_mcp_servers_list(gb_db *db, const char *tenant_id, gb_mcp_servers *servers, gb_error *err);

/* GB_QUOTA_EXCEEDED unless the tenant has a place for a server of this name. */
bool gb_mcp_server_check_room(gb_db *db, const char *tenant_id, const char *name, gb_error *err);

/* Checks that too, and replaces a server of the same name. */
bool gb_mcp_server_store(gb_db *db, const char *tenant_id, const gb_mcp_server *server,
                         gb_error *err);

/* Stores its revision and tools, unless it has been replaced or removed meanwhile. */
bool gb_mcp_server_store_listing(gb_db *db, const char *tenant_id, const gb_mcp_server *server,
                                 gb_error *err);
bool gb_mcp_server_remove(gb_db *db, const char *tenant_id, const char *name, gb_error *err);

/* Splits either form. `tool` points into `name`. False if it is neither. */
bool gb_mcp_tool_split(const char *name, char server[GB_MCP_SERVER_NAME_MAX + 1],
                       const char **tool);

/* For free(). Clients refuse a dot, and more than 64 characters. Where the tool's own name has
 * either fault, the flat one ends in a digest of it. */
char *gb_mcp_tool_flat_name(const char *server, const char *tool);

/* The usual name for a flat one, for free(). GB_NOT_FOUND if the tenant has no such tool. */
bool gb_mcp_tool_unflatten(gb_db *db, const char *tenant_id, const char *flat, char **name,
                           gb_error *err);

#endif
