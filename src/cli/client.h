/* A client of the HTTP API. It keeps its connection, never sends a request twice, and goes through
 * no proxy. One thread uses it at a time. It trusts the server with the token and nothing more:
 * replies are bounded, and their messages are made safe to print.
 *
 * A refusal fails with the server's own code and message. A server that cannot be reached is
 * GB_EXECUTION_UNAVAILABLE, and one that is lost on the way is GB_OUTCOME_UNKNOWN. */
#ifndef GB_CLI_CLIENT_H
#define GB_CLI_CLIENT_H

#include "base/json.h"

#include <glovebox/cancel.h>
#include <sys/types.h>

#define GB_UNKNOWN_SIZE (-1)

typedef struct gb_client gb_client;

/* Callbacks that fail end the request with their error. */
typedef struct gb_request {
    const char *method;
    const char *target;  /* the path and query, already encoded */
    const char *accept;  /* or NULL */
    int timeout_seconds; /* for the whole request; 0 for none */
    void *context;       /* first argument of each callback */

    /* The body is `json`, or `upload_size` bytes from `produce`, which ends with 0 bytes. */
    const json_t *json;
    bool (*produce)(void *context, void *data, size_t capacity, size_t *size, gb_error *err);
    int64_t upload_size;

    /* Both are optional, and called only for a reply of 2xx. The first runs once its headers have
     * arrived. The second takes the body as it comes; while it blocks, so does the server. */
    bool (*on_accepted)(void *context, gb_error *err);
    bool (*consume)(void *context, const void *data, size_t size, gb_error *err);

    const char *const *headers; /* more of them, as "Name: value", ending in NULL; or NULL */
    json_t **refusal;           /* if not NULL, gets the JSON object of a reply that is not 2xx */
} gb_request;

/* Something to attend to during a request: `attend` is called whenever `fd` is readable. */
typedef struct gb_client_watch {
    int fd;
    bool (*attend)(void *context, gb_error *err);
    void *context;
} gb_client_watch;

/* `url` is http://HOST[:PORT], https://HOST[:PORT] or unix:PATH. The others may be NULL. */
bool gb_client_open(const char *url, const char *token, const char *ca_file, gb_client **client,
                    gb_error *err);

/* For GLOVEBOX_URL or else the default socket, with GLOVEBOX_TOKEN and GLOVEBOX_CA_FILE.
 * The process then gives up root, so open files and start brokers first. Free the client after a
 * failure too. */
bool gb_client_open_default(gb_client **client, gb_error *err);

/* Whether GLOVEBOX_URL names a server. */
bool gb_client_has_url(void);

/* Another client of the same server, with a connection of its own and no watch. It must be
 * freed first. */
bool gb_client_duplicate(const gb_client *client, gb_client **copy, gb_error *err);

void gb_client_free(gb_client *client);
GB_DEFINE_AUTO(gb_client)

/* NULL ends the watch. */
void gb_client_set_watch(gb_client *client, const gb_client_watch *watch);

/* A watch that ends any request once `cancel` has fired. */
void gb_client_stop_at(gb_client *client, const gb_cancel *cancel);

/* `reply`, if not NULL, gets the JSON object that the server answered. */
bool gb_client_send(gb_client *client, const gb_request *request, json_t **reply, gb_error *err);

/* A GET, or a POST of `body` ({} for NULL), that the server should answer promptly. */
bool gb_client_get(gb_client *client, const char *target, json_t **reply, gb_error *err);
bool gb_client_post(gb_client *client, const char *target, const json_t *body, json_t **reply,
                    gb_error *err);

/* A header of the latest reply, or NULL. It lasts until the next call on the client. */
const char *gb_client_header(gb_client *client, const char *name);

/* Fails with what an {"error": {...}} object says. Returns false. */
bool gb_client_refusal(const json_t *reply, gb_error *err);

/* Appends `text` as one component of a path, or as a value in a query. */
void gb_append_url_encoded(gb_buffer *target, const char *text);

#endif
