/* The run of one `glovebox mcp`, for the calls that name none. It starts with the first of them,
 * and heartbeats keep it for as long as the process lives. Safe with threads. */
#ifndef GB_CLI_MCP_OWN_RUN_H
#define GB_CLI_MCP_OWN_RUN_H

#include "cli/client.h"

typedef struct gb_own_run gb_own_run;

/* What the user has chosen. Each text may be NULL. */
typedef struct gb_mcp_choices {
    const char *image, *session;
    bool root, brief;
} gb_mcp_choices;

/* The server's endpoint with those as its query. For free(). */
char *gb_mcp_target(const gb_mcp_choices *choices);

/* `choices` must outlive the run. */
bool gb_own_run_open(const gb_client *server, const gb_mcp_choices *choices, gb_own_run **run,
                     gb_error *err);

/* A run that starts later gets this image, which the client has been told of, even if the server's
 * usual one has changed by then. */
void gb_own_run_promise_image(gb_own_run *run, const char *image);

/* False until the run has been started. */
bool gb_own_run_peek(gb_own_run *run, char id[GB_ID_SIZE]);

/* Gives the run's id. A run that somebody else has ended is replaced. */
bool gb_own_run_id(gb_own_run *run, gb_client *client, char id[GB_ID_SIZE], gb_error *err);

/* Finishes the run, or suspends a session's that nobody else here uses, and frees it. True for
 * NULL. */
bool gb_own_run_close(gb_own_run *run, gb_error *err);

#endif
