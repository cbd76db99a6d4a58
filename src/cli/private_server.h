/* The server that `run` and `mcp` start for their own lifetime when there is no other. A broker
 * that stays root keeps it, and removes it however the client ends. All of its state is in one
 * locked directory under /var/tmp, which only root can enter. */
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
 * a private server takes. Either way the process then gives up root, so open files and start
 * brokers first. Free the client after a failure too. */
bool gb_reach_server(const char *config_file, const gb_strings *allowed, int impatience,
                     gb_client **client, gb_private_server **server, gb_error *err);

/* Has an executor of its own boot one sandbox, and removes both. It needs root. The message of a
 * failure is the end of the executor's log, and may have several lines. */
bool gb_private_trial(const char *config_file, gb_error *err);

/* Stops the server, removes its state and frees it. True for NULL. */
bool gb_private_server_stop(gb_private_server *server, gb_error *err);

#endif
