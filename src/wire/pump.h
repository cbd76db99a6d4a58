/* Carrying a socket's bytes as the DATA and END frames of a link, in both directions. The frames
 * keep a half-close, which a connection through a door would not. Nothing here blocks, and each
 * direction goes at the pace of its reader. */
#ifndef GB_WIRE_PUMP_H
#define GB_WIRE_PUMP_H

#include "base/watches.h"
#include "wire/link.h"

typedef struct gb_pump {
    int socket;        /* owned, and does not block */
    gb_buffer pending; /* from the link, for the socket */
    bool read_all, link_ended, wrote_all;
    size_t slot;
} gb_pump;

/* Adds the socket. The caller watches the link, and fills it only while gb_pump_wants_frames. */
void gb_pump_watch(gb_pump *pump, const gb_link *link, gb_watches *watches);
bool gb_pump_wants_frames(const gb_pump *pump);

/* Moves what it can. False once it is over: the caller then flushes the link and closes it. */
bool gb_pump_serve(gb_pump *pump, gb_link *link, const gb_watches *watches);
void gb_pump_release(gb_pump *pump);

/* The whole loop, for a thread that has nothing else to do. It also ends when `stop`, which may be
 * -1, polls readable. Takes over `socket`. */
void gb_pump_run(gb_link *link, int socket, int stop);

#endif
