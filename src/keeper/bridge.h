/* One call's bridge: it cuts the command's connections into lines, and puts them to the client one
 * at a time. It does not look inside a line. */
#ifndef GB_KEEPER_BRIDGE_H
#define GB_KEEPER_BRIDGE_H

#include "wire/link.h"

typedef struct gb_bridge gb_bridge;

/* `client` must outlive it. */
gb_bridge *gb_bridge_new(gb_link *client);
void gb_bridge_free(gb_bridge *bridge);

/* Takes over a non-blocking socket, unless there are too many. */
bool gb_bridge_connect(gb_bridge *bridge, int *connection);

void gb_bridge_watch(gb_bridge *bridge, gb_watches *watches);
void gb_bridge_serve(gb_bridge *bridge, const gb_watches *watches);
void gb_bridge_take_reply(gb_bridge *bridge, const gb_frame *reply);

/* Whether a request is with the client. */
bool gb_bridge_is_busy(const gb_bridge *bridge);

#endif
