/* One request and its reply, as libmicrohttpd drives them. Only http/ includes this. */
#ifndef GB_WORKER_FRONTS_HTTP_EXCHANGE_H
#define GB_WORKER_FRONTS_HTTP_EXCHANGE_H

#include "worker/fronts/http/peers.h"
#include "worker/fronts/http/route.h"

#include <microhttpd.h>

typedef struct gb_exchange {
    gb_http_request request; /* first, so that either points at the other */
    gb_http_peer *peer;
    const gb_dialect *dialect; /* NULL for our own API */
    const char *method, *url;
    gb_buffer allowed; /* the path's methods, if this one is not among them */
    gb_buffer text;    /* of a JSON body */
    gb_cancel *cancel;
    gb_slot slot; /* for a page or a transfer */
    gb_unread unread;
    bool hurried; /* its tenant has left far too much unread */
    gb_error failure;
    struct MHD_Response *response;
    gb_reply_reader *read;
    struct gb_upgrade *upgrade; /* once the connection has left HTTP */
} gb_exchange;

gb_exchange *gb_exchange_new(gb_worker *worker, gb_http_peer *peer, const char *method,
                             const char *url);

/* The three stages. False closes the connection. */
bool gb_exchange_head(gb_exchange *exchange);
void gb_exchange_body(gb_exchange *exchange, const char *data, size_t size);
bool gb_exchange_reply(gb_exchange *exchange);

void gb_exchange_free(gb_exchange *exchange, bool answered);

/* access.c: finds out who is calling. With `open`, a caller without a token is let in as nobody. */
bool gb_exchange_authenticate(gb_exchange *exchange, bool open, gb_error *err);

/* router.c: set the request's route and parameters, and its query. */
bool gb_exchange_route(gb_exchange *exchange, gb_error *err);
bool gb_exchange_read_query(gb_exchange *exchange, gb_error *err);

/* whole_ids.c: completes a short id in the path, and those in a validated query or body. */
bool gb_complete_path_id(gb_http_request *request, gb_error *err);
bool gb_complete_field_ids(const gb_http_request *request, json_t *object, gb_error *err);

/* body.c: a JSON body, from the check of its size to the request's validated `body`. */
bool gb_exchange_check_size(const gb_exchange *exchange, uint64_t size, gb_error *err);
bool gb_exchange_collect(gb_exchange *exchange, const char *data, size_t size, gb_error *err);
bool gb_exchange_parse(gb_exchange *exchange, gb_error *err);
void gb_exchange_drop_body(gb_exchange *exchange);

/* upgrade.c: checks a request to a route that upgrades, and closes the connection afterwards. */
bool gb_exchange_admit_upgrade(gb_exchange *exchange, gb_error *err);
void gb_exchange_end_upgrade(gb_exchange *exchange);

/* reply.c: sends the handler's reply, or the failure. */
bool gb_exchange_send(gb_exchange *exchange);

#endif
