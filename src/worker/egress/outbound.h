/* One HTTP request and its reply, over a socket that the guard has already checked and connected.
 * libcurl gets no chance to look up a name, use a proxy or follow a redirect. The reply is not
 * trusted, and the secret is taken out of all of it. */
#ifndef GB_WORKER_EGRESS_OUTBOUND_H
#define GB_WORKER_EGRESS_OUTBOUND_H

#include "base/json.h"
#include "base/strings.h"
#include "worker/egress/uplink.h"
#include "worker/egress/url.h"
#include "worker/egress/vault.h"

#include <glovebox/cancel.h>

typedef struct gb_outbound_reply {
    long status;
    json_t *headers;                     /* by lower-case name, with repeats joined by commas */
    uint64_t bytes_sent, bytes_received; /* of HTTP, still compressed */
} gb_outbound_reply;

typedef struct gb_outbound {
    const gb_url *url;
    const char *method;
    gb_strings headers; /* "Name: value", already checked */
    const char *body;   /* or NULL */
    size_t body_size;

    const gb_credential *credential; /* or NULL */
    bool withholds; /* the credential is only taken out of the reply, and not sent */

    int64_t deadline;
    uint64_t reply_bytes_max; /* after decompression */
    const gb_cancel *cancel;
    /* Takes the body of a reply that is no redirect. */
    bool (*on_body)(void *context, const gb_outbound_reply *reply, const char *data, size_t size,
                    gb_error *err);
    void *context;
} gb_outbound;

/* Takes the socket. Release `reply` even after a failure, which is GB_FETCH_FAILED, GB_TOO_LARGE or
 * the callback's. */
bool gb_outbound_send(const gb_outbound *request, gb_uplink *uplink, int socket,
                      gb_outbound_reply *reply, gb_error *err);
void gb_outbound_reply_release(gb_outbound_reply *reply);

/* Where a reply redirects to, or NULL. */
const char *gb_outbound_redirect(const gb_outbound_reply *reply);

#endif
