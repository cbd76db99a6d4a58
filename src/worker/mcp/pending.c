#include "worker/mcp/pending.h"

#include "base/lock.h"

#include <string.h>

struct gb_mcp_pending {
    pthread_mutex_t lock;
    gb_mcp_ticket *first;
};

gb_mcp_pending *gb_mcp_pending_new(void)
{
    gb_mcp_pending *pending = gb_alloc(sizeof *pending);
    pthread_mutex_init(&pending->lock, NULL);
    return pending;
}

void gb_mcp_pending_enter(const gb_mcp_request *request, gb_mcp_ticket *ticket)
{
    gb_mcp_pending *pending = request->worker->mcp_pending;
    GB_LOCKED(&pending->lock);
    *ticket = (gb_mcp_ticket){request, .next = pending->first};
    pending->first = ticket;
}

bool gb_mcp_pending_leave(gb_mcp_ticket *ticket)
{
    gb_mcp_pending *pending = ticket->request->worker->mcp_pending;
    GB_LOCKED(&pending->lock);
    gb_mcp_ticket **link = &pending->first;
    while (*link != ticket)
        link = &(*link)->next;
    *link = ticket->next;
    return !ticket->cancelled;
}

static bool is_same_client(const gb_mcp_request *a, const gb_mcp_request *b)
{
    return a->headers.session && b->headers.session &&
           strcmp(a->headers.session, b->headers.session) == 0 &&
           strcmp(a->caller.principal->token_id, b->caller.principal->token_id) == 0;
}

void gb_mcp_pending_cancel(const gb_mcp_request *notification, const json_t *id)
{
    gb_mcp_pending *pending = notification->worker->mcp_pending;
    GB_LOCKED(&pending->lock);
    for (gb_mcp_ticket *ticket = pending->first; ticket; ticket = ticket->next)
        if (is_same_client(ticket->request, notification) &&
            json_equal(ticket->request->message.id, id)) {
            ticket->cancelled = true;
            gb_cancel_fire(ticket->request->caller.cancel);
        }
}
