/* The API's routes. routes/NAME.c defines gb_routes_NAME, a table that ends in {0}, and the build
 * lists them. A handler sees a request only after its caller, scope, query and body have passed. */
#ifndef GB_WORKER_FRONTS_HTTP_ROUTE_H
#define GB_WORKER_FRONTS_HTTP_ROUTE_H

#include "worker/calls/call.h"

#define GB_ROUTE_PARAMETERS_MAX 2
#define GB_OCTET_STREAM "application/octet-stream"

typedef struct gb_http_request gb_http_request;

typedef struct gb_route {
    const char *method;
    const char *path; /* {name} stands for one component, and {path} for all the rest */
    const char *name; /* OpenAPI's operationId */
    const char *summary;
    unsigned scopes;  /* any one will do; 0 takes any token */
    bool open;        /* takes no token */
    bool essential;   /* passes the limits on a tenant's requests, unless it calls gb_http_admit */
    bool transfers;   /* streams an artifact */
    const char *call; /* its name in the audit trail, if it is a call on a run */
    const gb_field *query;
    const gb_field *body;
    bool any_body;          /* a JSON object that the handler validates */
    bool parses_body;       /* the handler gets the body's text, and answers for what it holds */
    bool own_origin_only;   /* in every auth_mode, takes no Origin but the server's own */
    unsigned status;        /* of success, if not 200 */
    const gb_field *reply;  /* NULL for any object */
    const char *reply_type; /* if not JSON */
    const char *upgrade;    /* the protocol that it switches to; see upgrade.h */
    unsigned credential;    /* which of its dialect's it takes */
    bool decodes;           /* `receive` deals with any Content-Encoding */
    /* A route with these two takes raw bytes. They run before `handle`: once, then per piece. */
    bool (*begin)(gb_http_request *request, gb_error *err);
    bool (*receive)(gb_http_request *request, const char *data, size_t size, gb_error *err);
    /* Runs once the body is complete, and calls one of the gb_reply functions unless it fails. */
    bool (*handle)(gb_http_request *request, gb_error *err);
} gb_route;

extern const gb_route *const gb_route_tables[]; /* ends in NULL */

/* Another service's API, which a listener serves in place of ours. Its requests may hold fields
 * that its routes do not know, and those are dropped. */
typedef struct gb_dialect {
    const char *name;
    const gb_route *const *tables; /* ends in NULL */
    /* Sets the principal, in every auth_mode. It may read the query, and leave a `context`. */
    bool (*authenticate)(gb_http_request *request, gb_error *err);
    /* Calls a gb_reply function, and gives the status. The request's route may be NULL. */
    unsigned (*reply_failure)(gb_http_request *request, const gb_error *err);
    void (*free_context)(void *context);
    void (*stop)(void); /* once its last request has ended */
} gb_dialect;

/* It lasts until its reply has been sent, or its connection is lost. */
struct gb_http_request {
    gb_worker *worker;
    const gb_route *route;
    gb_principal principal;
    void *context;                             /* its dialect's */
    char *parameters[GB_ROUTE_PARAMETERS_MAX]; /* from the path, in order, decoded */
    json_t *query;
    json_t *body;
    gb_buffer *text;          /* of the body, for a route that parses it */
    uint64_t body_bytes;      /* as declared, or 0 */
    json_t *details;          /* more fields for the error, if there is one */
    int64_t stall_timeout_ms; /* how long the client may stall a streamed body; a handler may raise
                                 it */
    unsigned status;          /* set by a handler, in place of the route's */
    /* The handler's own. `release` gets GB_OK only if the request was answered in full. */
    void *state;
    void (*release)(void *state, gb_status outcome);
};

/* NULL if it was not sent. */
const char *gb_http_header(const gb_http_request *request, const char *name);
bool gb_http_has_header_prefix(const gb_http_request *request, const char *prefix);

/* Holds the request to its tenant's rate, as `count` requests, and to its share of connections. */
bool gb_http_admit(gb_http_request *request, size_t count, gb_error *err);

/* Counts JSON that came after an upgrade as the request's body, before it is parsed. */
bool gb_http_charge_json(gb_http_request *request, const char *text, size_t size, gb_error *err);

/* The Glovebox-Lease-Epoch header, or 0. */
bool gb_http_lease_epoch(const gb_http_request *request, uint64_t *epoch, gb_error *err);

/* The caller of a call on the run in the first parameter. Its token fires if the client hangs up.
 */
bool gb_http_caller(gb_http_request *request, gb_caller *caller, gb_error *err);

/* Each returns true, for `return gb_reply_json(...)`, and takes over what it is given. */
bool gb_reply_json(gb_http_request *request, json_t *body);
bool gb_reply_bytes(gb_http_request *request, const char *type, gb_buffer *body);

/* A body that is read as the client takes it, until `read` gives 0 bytes. A failure closes the
 * connection. `size` is GB_SIZE_UNKNOWN or exact. */
#define GB_SIZE_UNKNOWN UINT64_MAX
typedef bool gb_reply_reader(void *state, char *data, size_t capacity, size_t *got, gb_error *err);
bool gb_reply_stream(gb_http_request *request, const char *type, uint64_t size,
                     gb_reply_reader *read);

/* Adds a header to the reply that was just made. */
void gb_reply_header(gb_http_request *request, const char *name, const char *value);

#endif
