/* The way to an executor on another host. Each connection is a local socket, whose other end a
 * thread carries over TLS to the executor's door. A few of those threads then wait with their TLS
 * connection for the next, if the door can keep it too. */
#ifndef GB_WIRE_CLIENT_TUNNEL_H
#define GB_WIRE_CLIENT_TUNNEL_H

#include <glovebox/executor.h>

typedef struct gb_tunnel gb_tunnel;

bool gb_tunnel_new(const gb_executor_options *options, gb_tunnel **tunnel, gb_error *err);

/* Returns at once. If the door cannot be reached or refuses, an ERROR frame says why. */
bool gb_tunnel_connect(gb_tunnel *tunnel, int *fd, gb_error *err);

/* Waits for the threads, which end when their connections have been closed. */
void gb_tunnel_free(gb_tunnel *tunnel);

#endif
