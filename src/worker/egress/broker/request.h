/* One request of a sandbox's: whether it passes, where it goes with which credentials, what of its
 * reply comes back, and its record. The same thread makes all the calls for one client. */
#ifndef GB_WORKER_EGRESS_BROKER_REQUEST_H
#define GB_WORKER_EGRESS_BROKER_REQUEST_H

#include "worker/egress/boundary.h"
#include "worker/egress/broker/grant.h"
#include "worker/egress/broker/transfer.h"

typedef struct gb_broker_context {
    gb_db *db;
    gb_metrics *metrics;
    gb_boundary *boundary;
    gb_resolver *resolver; /* for mirrors */
    const gb_broker_grant *grant;
    void (*await_turn)(void *tenant, const gb_cancel *cancel);
    void *tenant;
} gb_broker_context;

/* What the requests of one connection share. Start it with `context`, and all else zero. */
typedef struct gb_broker_client {
    const gb_broker_context *context;
    char host[GB_HOST_SIZE];
    uint16_t port;
    bool mirrored, tls;
    gb_cancel *abandoned;

    /* The rest belongs to request.c. */
    CURLM *pool;
    gb_egress_decision dialled; /* for the pool's connection */
} gb_broker_client;

void gb_broker_client_release(gb_broker_client *client);

/* Records the refusal of a whole connection, and gives a sentence for its client. For free(). */
char *gb_broker_refuse(gb_broker_client *client, gb_reason reason);

typedef struct gb_broker_reply {
    unsigned status;
    gb_strings fields;
    int64_t length; /* or GB_UNKNOWN_LENGTH */
} gb_broker_reply;

typedef struct gb_broker_request gb_broker_request;

/* These never fail, since a refusal is a reply too. They come in this order, and each may wait. */
gb_broker_request *gb_broker_request_new(gb_broker_client *client, const char *method,
                                         const char *target, const gb_strings *fields);
void gb_broker_request_write(gb_broker_request *self, const char *data, size_t size);
const gb_broker_reply *gb_broker_request_answer(gb_broker_request *self);

/* 0 at the end of the reply's body, and -1 if that was cut short. */
ssize_t gb_broker_request_read(gb_broker_request *self, char *block, size_t capacity);

/* Completes the record. */
void gb_broker_request_free(gb_broker_request *self);

#endif
