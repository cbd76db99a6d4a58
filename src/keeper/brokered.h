/* The connections of a grant under which the worker answers for some hosts itself. Each waits here
 * until its first line shows where it is going. One for such a host then waits for a worker to
 * accept it, and never reaches the proxy. Nothing is taken out of a connection. */
#ifndef GB_KEEPER_BROKERED_H
#define GB_KEEPER_BROKERED_H

#include "keeper/grants.h"
#include "wire/codec.h"

/* One command's or process's. All zero has no hosts. */
typedef struct gb_brokered {
    char id[GB_ID_SIZE]; /* the worker's name for the grant */
    gb_destination_list hosts;
    gb_buffer waiting;
} gb_brokered;

gb_brokered gb_brokered_for(const gb_broker_order *order);

/* Takes over a connection, which is `stream` in the relay, unless too many wait. */
bool gb_brokered_add(gb_brokered *self, int *connection, uint32_t stream);

/* For each pass of the loop, after the relay has written. */
void gb_brokered_sort(gb_brokered *self, gb_grants *grants, gb_open_grant *grant);
void gb_brokered_watch(const gb_brokered *self, gb_watches *watches);

/* The connection that has waited longest for a worker, or -1. */
int gb_brokered_take(gb_brokered *self, uint32_t *stream);

/* Closes those that wait, and leaves no hosts. */
void gb_brokered_release(gb_brokered *self);

#endif
