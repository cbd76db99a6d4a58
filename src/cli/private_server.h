/* The server that `run` and `mcp` start for their own lifetime when there is no other. Runs as
 * root. All of its state is in one locked directory under /var/tmp, which only root can enter. */
#ifndef GB_CLI_PRIVATE_SERVER_H
#define GB_CLI_PRIVATE_SERVER_H

#include "base/strings.h"
#include "cli/client.h"

typedef struct gb_private_server gb_private_server;

/* Whether a server has the default socket. One that is there but out of our reach counts, so that
 * the client explains why. */
bool gb_default_server_exists(void);

/* Gives a client of the server at GLOVEBOX_URL, or else of the one on the default socket. With
 * neither, or with a `config_file`, it starts a private server and sets `server`. `impatience` is
 * as in gb_launcher. Call it on the main thread. `allowed` holds the values of --allow, which only
 * a private server takes. */
bool gb_reach_server(const char *config_file, const gb_strings *allowed, int impatience,
                     gb_client **client, gb_private_server **server, gb_error *err);

/* Stops the server, removes its state and frees it. True for NULL. */
bool gb_private_server_stop(gb_private_server *server, gb_error *err);

#endif
