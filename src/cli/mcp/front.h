/* What `glovebox mcp` adds to the server's MCP: a run for the calls that name none, and the user's
 * two folders. Every other request goes to the server as it came. Safe with threads.
 *
 *   lines.c       the stdio transport
 *   relay.c       one request to the server
 *   own_run.c     the process's run
 *   sharing.c     who else uses a session's
 *   in_folder.c   the tools of --in
 *   out_folder.c  the copies of --out */
#ifndef GB_CLI_MCP_FRONT_H
#define GB_CLI_MCP_FRONT_H

#include "cli/mcp/in_folder.h"
#include "cli/mcp/out_folder.h"
#include "cli/mcp/own_run.h"
#include "cli/mcp/relay.h"

#include <pthread.h>

/* It borrows what it points at. */
typedef struct gb_mcp_front {
    const gb_client *server; /* each request takes a duplicate */
    const gb_mcp_choices *choices;
    const char *target;
    gb_own_run *run;
    gb_shared_folder *in; /* or NULL */
    gb_out_folder *out;   /* or NULL */
    pthread_mutex_t lock;
    char agreed[16]; /* the revision from the handshake, if there was one */
} gb_mcp_front;

/* The reply to a message or a batch, or NULL if none is due. It changes nothing in `messages`. */
json_t *gb_mcp_front_answer(gb_mcp_front *front, const gb_mcp_asker *asker, const json_t *messages);

#endif
