#include "worker/mcp/pending.h"

#include "base/digest.h"
#include "base/lock.h"
#include "worker/cluster/cancellations.h"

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

static void name_request(const gb_mcp_request *sender, const json_t *id, char name[GB_SHA256_SIZE])
{
    if (!sender->headers.session)
        return;
    json_auto_t *parts = json_pack("[s, o, O]", sender->caller.principal->token_id,
                                   gb_json_name(sender->headers.session), id);
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, parts);
    gb_sha256(text.data, text.length, name);
}

void gb_mcp_pending_enter(const gb_mcp_request *request, gb_mcp_ticket *ticket)
{
    gb_mcp_pending *pending = request->worker->mcp_pending;
    *ticket = (gb_mcp_ticket){.request = request};
    name_request(request, request->message.id, ticket->name);
    GB_LOCKED(&pending->lock);
    ticket->next = pending->first;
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

void gb_mcp_pending_list(gb_mcp_pending *pending, gb_strings *names)
{
    GB_LOCKED(&pending->lock);
    for (const gb_mcp_ticket *ticket = pending->first; ticket; ticket = ticket->next)
        if (*ticket->name)
            gb_strings_add(names, ticket->name);
}

bool gb_mcp_pending_cancel_named(gb_mcp_pending *pending, const char *name)
{
    bool found = false;
    GB_LOCKED(&pending->lock);
    for (gb_mcp_ticket *ticket = pending->first; ticket; ticket = ticket->next)
        if (strcmp(ticket->name, name) == 0) {
            found = ticket->cancelled = true;
            gb_cancel_fire(ticket->request->caller.cancel);
        }
    return found;
}

void gb_mcp_pending_cancel(const gb_mcp_request *notification, const json_t *id)
{
    gb_worker *worker = notification->worker;
    char name[GB_SHA256_SIZE] = "";
    name_request(notification, id, name);
    gb_error err; /* the protocol lets a cancellation go unheeded */
    if (*name && !gb_mcp_pending_cancel_named(worker->mcp_pending, name) && worker->roster)
        gb_cancellation_post(worker, name, &err);
}
