/* A web server on loopback that lets one browser use the console of any server, even one that has
 * only a unix socket. It passes on the console's own requests and no others, with this user's
 * access. The browser never gets the user's token. It has a secret that ends with the relay. */
#ifndef GB_CLI_CONSOLE_RELAY_H
#define GB_CLI_CONSOLE_RELAY_H

#include "cli/endpoint.h"

typedef struct gb_console_relay gb_console_relay;

/* Whether the console makes such a request. `target` is as it was sent, with its query. */
bool gb_console_relay_passes(const char *method, const char *target, bool *needs_secret);

/* Port 0 picks a free one. `server` must outlive the relay. */
bool gb_console_relay_start(const gb_endpoint *server, uint16_t port, gb_console_relay **relay,
                            gb_error *err);

/* The console's address, with the secret in its fragment. For free(). */
char *gb_console_relay_url(const gb_console_relay *relay);

void gb_console_relay_free(gb_console_relay *relay);
GB_DEFINE_AUTO(gb_console_relay)

#endif
