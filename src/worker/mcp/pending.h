/* The tool calls in flight, for clients that cancel one with a notification, and not
 * by hanging up. A notification reaches only a call of the same token and the same session. */
#ifndef GB_WORKER_MCP_PENDING_H
#define GB_WORKER_MCP_PENDING_H

#include "worker/mcp/protocol.h"

typedef struct gb_mcp_pending gb_mcp_pending;

/* The caller provides the memory, which belongs to pending.c between entering and leaving. */
typedef struct gb_mcp_ticket {
    const gb_mcp_request *request;
    char name[GB_SHA256_SIZE]; /* of its token, session and id; empty without a session */
    bool cancelled;
    struct gb_mcp_ticket *next;
} gb_mcp_ticket;

/* For free(). */
gb_mcp_pending *gb_mcp_pending_new(void);

void gb_mcp_pending_enter(const gb_mcp_request *request, gb_mcp_ticket *ticket);

/* False if the call was cancelled meanwhile, and so is to get no reply. */
bool gb_mcp_pending_leave(gb_mcp_ticket *ticket);

void gb_mcp_pending_cancel(const gb_mcp_request *notification, const json_t *id);

/* For a notification that another worker got. */
void gb_mcp_pending_list(gb_mcp_pending *pending, gb_strings *names);
bool gb_mcp_pending_cancel_named(gb_mcp_pending *pending, const char *name);

#endif
