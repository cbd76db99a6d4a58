/* The door's connections, a thread for each. Until its handshake is over a peer is a stranger, and
 * strangers have limits of their own, so that they cannot crowd out a worker that is in. */
#ifndef GB_DOOR_CONNECTIONS_H
#define GB_DOOR_CONNECTIONS_H

#include "tls/context.h"

typedef struct gb_door gb_door;

/* Lasts as long as the process, whose directory must be the one with the executor's socket. */
gb_door *gb_door_new(SSL_CTX *context);

/* Takes one connection and serves or refuses it. False if the process is short of something. */
bool gb_door_accept(gb_door *door, int listener);

/* Begins no more operations, and gives a stopping executor's last replies a while to get through.
 */
void gb_door_stop(gb_door *door);

#endif
