/* MCP, for the route that carries it. It trusts the principal and nothing in a message.
 *
 *   protocol.c   revisions, the checks on a request, and the table of methods
 *   catalogue.c  the tool table as MCP lists it
 *   call.c       a tool call: its run, its progress and its result
 *   fit.c        cutting a result down to what a model's context can take
 *   resources.c  artifacts as resources, links and images
 *   pending.c    the calls that a notification may cancel
 *
 * No state ties one request to the next. A session's id serves only to tell apart the request ids
 * of clients that cancel by notification. */
#ifndef GB_WORKER_MCP_PROTOCOL_H
#define GB_WORKER_MCP_PROTOCOL_H

#include "mcp/messages.h"
#include "worker/calls.h"

typedef struct gb_mcp_revision {
    const char *name;
    bool stateless; /* has no handshake: each request names its revision */
    bool has_links; /* has resource links */
} gb_mcp_revision;

/* Each is NULL if it was not sent. */
typedef struct gb_mcp_headers {
    const char *version, *method, *name, *session;
} gb_mcp_headers;

typedef struct gb_mcp_request {
    gb_worker *worker;
    gb_caller caller; /* without a run */
    gb_mcp_headers headers;
    const char *image; /* of a run that the request starts */
    /* Sends a notification ahead of the reply, from any one thread. NULL if there is no stream. */
    void (*notify)(void *stream, const json_t *notification);
    void *stream;

    gb_rpc_message message;
    const gb_mcp_revision *revision;
    const struct gb_mcp_method *method;
} gb_mcp_request;

/* Reads one message into the last three fields. Failing that, `refusal` is the reply. */
bool gb_mcp_admit(gb_mcp_request *request, const json_t *object, json_t **refusal);

/* Carries out an admitted message, and gives its reply. NULL for a notification. */
json_t *gb_mcp_answer(const gb_mcp_request *request);

#endif
