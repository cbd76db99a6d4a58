/* Copying between two sockets, in both directions, with bounded memory. The end of one direction
 * is passed on and leaves the other running. */
#ifndef GB_EGRESS_RELAY_H
#define GB_EGRESS_RELAY_H

#include "egress/screen.h"

#include <glovebox/cancel.h>

#include <stdatomic.h>

/* One direction between non-blocking sockets. The buffers may start with bytes in them. */
typedef struct gb_flow {
    int from, to;
    gb_screen screen; /* all zero for none */
    gb_buffer held, cleared;
    /* A long flow takes one of these, if any is left, and then moves more at a time. Or NULL. */
    atomic_int *wide_places;
    uint64_t received, delivered;
    bool wide;
    bool paused;  /* outward only: it takes in nothing until the inward screen has finished */
    bool sealed;  /* whatever else comes is dropped */
    bool drained; /* nothing else will be cleared */
    bool finished;
} gb_flow;

void gb_flow_release(gb_flow *flow);

/* Runs until both directions have ended, the token fires, or nothing has moved for half an hour.
 * False if a screen refused. */
bool gb_relay(gb_flow *outward, gb_flow *inward, const gb_cancel *cancel);

/* Appends what has come, and says whether more may. */
bool gb_receive_some(int socket, gb_buffer *buffer);

#endif
