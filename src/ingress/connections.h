/* The ingress's connections, a thread for each. When it is full, it closes the oldest one that no
 * sandbox is serving, so that visitors without a URL cannot keep out those who have one. */
#ifndef GB_INGRESS_CONNECTIONS_H
#define GB_INGRESS_CONNECTIONS_H

#include "config/config.h"

typedef struct gb_connections gb_connections;

/* Lasts as long as the process, whose directory must become the one with the worker's socket. */
gb_connections *gb_connections_new(const gb_config *config);

/* Takes one connection and serves or refuses it. False if the process is short of something. */
bool gb_connections_accept(gb_connections *connections, int listener);

#endif
