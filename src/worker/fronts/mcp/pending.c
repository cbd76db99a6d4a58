#include "worker/fronts/mcp/pending.h"

#include "base/digest.h"
#include "worker/cluster/peers.h"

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

void gb_mcp_pending_enter(const gb_mcp_request *request, gb_pending_request *entry)
{
    *entry = (gb_pending_request){.cancel = request->caller.cancel};
    name_request(request, request->message.id, entry->name);
    gb_pending_enter(request->worker->pending, entry);
}

void gb_mcp_pending_cancel(const gb_mcp_request *notification, const json_t *id)
{
    gb_worker *worker = notification->worker;
    char name[GB_SHA256_SIZE] = "";
    name_request(notification, id, name);
    gb_error err; /* the protocol lets a cancellation go unheeded */
    if (*name && !gb_pending_cancel(worker->pending, name))
        gb_peers_cancel(worker->peers, name, &err);
}
