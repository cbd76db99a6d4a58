/* A client of the HTTP API. It keeps its connection, and goes through no proxy. It sends a request
 * again only if the server says that nothing was started, and when to come back. One thread uses it
 * at a time. It trusts the server with the token and nothing more: replies are bounded, and their
 * messages are made safe to print.
 *
 * A refusal fails with the server's own code and message. A server that cannot be reached is
 * GB_EXECUTION_UNAVAILABLE, and one that is lost on the way is GB_OUTCOME_UNKNOWN. */
#ifndef GB_CLI_CLIENT_H
#define GB_CLI_CLIENT_H

#include "base/json.h"
#include "cli/endpoint.h"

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

/* The seconds after which a refused request may be sent again, or -1 if it may not. `retry_after`
 * is the reply's header or NULL, and `body` is its JSON. */
int64_t gb_retry_delay(long status, const char *retry_after, const json_t *body);

/* Waits out such a delay, and adds it to `waited`. False if the request has used up its time for
 * that, which leaves the refusal in `err`, or if the watch fails. */
bool gb_client_back_off(gb_client *client, int64_t delay, int64_t *waited, gb_error *err);

/* Waits until `fd`, which may be -1, has one of `events` or `deadline` has passed. It attends to
 * the watch meanwhile, and fails only if that does. */
bool gb_client_wait(gb_client *client, int fd, short events, int64_t deadline, gb_error *err);

const gb_endpoint *gb_client_endpoint(const gb_client *client);

/* Fails with the body of a reply that is not 2xx. `body` gets its JSON, if it is Glovebox's. */
bool gb_client_fail(const gb_client *client, long status, const gb_buffer *text, json_t **body,
                    gb_error *err);

/* A header of the latest reply, or NULL. It lasts until the next call on the client. */
const char *gb_client_header(gb_client *client, const char *name);

/* Fails with what an {"error": {...}} object says. Returns false. */
bool gb_client_refusal(const json_t *reply, gb_error *err);

/* Appends `text` as one component of a path, or as a value in a query. */
void gb_append_url_encoded(gb_buffer *target, const char *text);

#endif
