/* Connecting to addresses that have been checked. Nothing here looks up a name. */
#ifndef GB_EGRESS_DIAL_H
#define GB_EGRESS_DIAL_H

#include "egress/address.h"

#include <glovebox/cancel.h>

#define GB_ROUTE_MAX 8

/* The addresses to try, in order, each with its port. */
typedef struct gb_route {
    gb_address addresses[GB_ROUTE_MAX];
    size_t count;
} gb_route;

/* Starts on the next address whenever the others are slow or fail, and keeps the first to answer.
 * Returns a non-blocking socket and sets `chosen`, or returns -1. */
int gb_dial(const gb_route *route, const gb_cancel *cancel, size_t *chosen);

#endif
