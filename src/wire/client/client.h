/* The executor's client, which runs in the worker or any other user of the library. It trusts the
 * executor, and checks the form of all that a keeper says. */
#ifndef GB_WIRE_CLIENT_CLIENT_H
#define GB_WIRE_CLIENT_CLIENT_H

#include "ports/adapter.h"
#include "wire/protocol.h"

#include <glovebox/executor.h>

typedef struct gb_client {
    gb_execution port;
    int directory;
    char *socket_name;
    struct gb_tunnel *tunnel;   /* in place of those two */
    struct gb_voucher *voucher; /* NULL if the caller vouches */
} gb_client;

bool gb_is_client(const gb_execution *port);

/* Fails with GB_EXECUTION_REJECTED, for an executor that lacks a feature. */
bool gb_client_lacks(const char *feature, gb_error *err);

/* Connects and queues the first frame. Takes the reference to `request`. */
bool gb_client_connect(const gb_client *client, const char *op, json_t *request, gb_link *link,
                       gb_error *err);

/* An operation that is one request and one reply. Takes the reference to `request`. */
bool gb_client_ask(const gb_client *client, const char *op, json_t *request, int64_t patience_ms,
                   json_t **reply, gb_error *err);

/* {"handle": ...} */
json_t *gb_client_about(const gb_handle *handle);

/* When to give up on a keeper: a while after its sandbox must have expired. */
int64_t gb_client_deadline(const gb_handle *handle);

bool gb_client_execute(gb_execution *port, const gb_handle *handle, gb_call *call,
                       gb_result *result, gb_error *err);
bool gb_client_workspace(gb_execution *port, const gb_handle *handle, gb_workspace **workspace,
                         gb_error *err);

#endif
