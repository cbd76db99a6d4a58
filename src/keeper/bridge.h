/* One call's bridge: it cuts the command's connections into lines, and puts them to the client one
 * at a time. It does not look inside a line. */
#ifndef GB_KEEPER_BRIDGE_H
#define GB_KEEPER_BRIDGE_H

#include "wire/link.h"

#define GB_BRIDGE_CALLERS_MAX 64

typedef struct gb_bridge_caller {
    int fd;
    gb_buffer in, out;
    bool ended;
    bool asking; /* its request is with the client */
} gb_bridge_caller;

typedef struct gb_bridge {
    gb_link *client;
    gb_bridge_caller callers[GB_BRIDGE_CALLERS_MAX];
    size_t count;
    bool busy; /* a request is with the client */
} gb_bridge;

/* Takes over a non-blocking socket, unless there are too many. */
bool gb_bridge_connect(gb_bridge *bridge, int *connection);

/* As gb_relay_watch and gb_relay_serve. */
size_t gb_bridge_watch(const gb_bridge *bridge, struct pollfd *watches);
void gb_bridge_serve(gb_bridge *bridge, const struct pollfd *watches);

void gb_bridge_take_reply(gb_bridge *bridge, const gb_frame *reply);
void gb_bridge_close(gb_bridge *bridge);

#endif
