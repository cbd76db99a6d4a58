/* A client of one MCP server, over Streamable HTTP, for the length of one call. Each request goes
 * through the guard, and all of them share one deadline. It offers the server no capability, so the
 * server can ask nothing of it. The caller sees to the second yes, between `open` and the rest. */
#ifndef GB_WORKER_EGRESS_MCP_CLIENT_H
#define GB_WORKER_EGRESS_MCP_CLIENT_H

#include "worker/egress/guard.h"
#include "worker/egress/mcp/servers.h"

/* Start it as all zero. It must not move. */
typedef struct gb_mcp_client {
    gb_mcp_server *server;
    gb_url url;
    gb_journal journal;
    gb_guard guard;
    gb_credential credential;
    uint64_t timeout_seconds;
    int64_t deadline; /* 0 until the first request */
    json_int_t last_id;
    char revision[16]; /* that its requests name; empty until it has greeted the server */
    char *session;     /* or NULL */
} gb_mcp_client;

#define GB_AUTO_MCP_CLIENT GB_CLEANUP(gb_mcp_client_release) gb_mcp_client

/* Checks the URL against the tenant's list, and finds the credential. It uses no network. */
bool gb_mcp_client_open(gb_run_call *call, gb_mcp_server *server, gb_mcp_client *client,
                        gb_error *err);

/* Finds the server's revision and its tools, and sets both in it. */
bool gb_mcp_client_list(gb_mcp_client *client, gb_error *err);

/* Calls a tool from that listing, and gives a gb_mcp_reply_tool_result. */
bool gb_mcp_client_call(gb_mcp_client *client, const json_t *tool, json_t *arguments,
                        json_t **result, gb_error *err);

/* Also ends the server's session, and adds "egress_refused" to the caller's details. */
void gb_mcp_client_release(gb_mcp_client *client);

#endif
