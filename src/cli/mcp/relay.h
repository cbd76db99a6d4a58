/* Passing one request on to the server's /mcp, with the headers that its transport asks for. */
#ifndef GB_CLI_MCP_RELAY_H
#define GB_CLI_MCP_RELAY_H

#include "cli/client.h"
#include "mcp/messages.h"

#include <glovebox/cancel.h>

/* Whoever waits for a reply. */
typedef struct gb_mcp_asker {
    gb_cancel *cancel;
    void (*notify)(void *context, const json_t *notification);
    void *context;
} gb_mcp_asker;

/* `agreed` is the revision from the handshake, and `own_run` the id of the process's run. Either
 * may be empty. A JSON-RPC error is a reply too. */
bool gb_mcp_relay(gb_client *client, const char *target, const char *agreed, const char *own_run,
                  const gb_mcp_asker *asker, const gb_rpc_message *message, json_t **reply,
                  gb_error *err);

#endif
