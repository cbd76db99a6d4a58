/* One MCP message, with what its carrier knows of it. */
#ifndef GB_WORKER_FRONTS_MCP_REQUEST_H
#define GB_WORKER_FRONTS_MCP_REQUEST_H

#include "mcp/messages.h"
#include "worker/calls/call.h"

typedef struct gb_mcp_revision {
    const char *name;
    bool stateless; /* has no handshake: each request names its revision */
    bool has_links; /* has resource links */
} gb_mcp_revision;

/* Each is NULL if it was not sent. */
typedef struct gb_mcp_headers {
    const char *version, *method, *name, *session;
} gb_mcp_headers;

/* What a client has chosen for all its requests. Each text is NULL if it was not sent. */
typedef struct gb_mcp_options {
    const char *image; /* of a run that the request starts */
    const char *session;
    bool root, brief;
    bool relayed;        /* by `glovebox mcp`, which fills in each run_id that is left out */
    const char *own_run; /* the id that it fills in, once there is one */
} gb_mcp_options;

typedef struct gb_mcp_request {
    gb_worker *worker;
    gb_caller caller; /* without a run */
    gb_mcp_headers headers;
    gb_mcp_options options;
    /* Sends a notification ahead of the reply, from any one thread. NULL if there is no stream. */
    void (*notify)(void *stream, const json_t *notification);
    void *stream;

    gb_rpc_message message;
    const gb_mcp_revision *revision;
    const struct gb_mcp_method *method;
} gb_mcp_request;

/* Whether the client's calls without run_id all use one run. */
static inline bool gb_mcp_has_own_run(const gb_mcp_request *request)
{
    return request->options.relayed || request->options.session;
}

#endif
