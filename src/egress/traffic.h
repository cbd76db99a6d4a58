/* What moved over one allowed connection. Its decision is made before, and this is known after. */
#ifndef GB_EGRESS_TRAFFIC_H
#define GB_EGRESS_TRAFFIC_H

#include "base/id.h"

#include <glovebox/egress.h>

typedef struct gb_traffic {
    uint64_t connection;     /* joins the two; 0 if nothing will follow the decision */
    uint64_t sent, received; /* bytes, to the host and from it */
} gb_traffic;

/* A decision, or the end of the connection that it allowed, which repeats it. */
typedef struct gb_egress_event {
    gb_egress_decision decision;
    gb_traffic traffic;
    bool is_end;
} gb_egress_event;

/* A connection's number. It is random, since several processes make them for one run. */
static inline uint64_t gb_traffic_new_connection(void)
{
    uint64_t number;
    gb_random(&number, sizeof number);
    return number >> 1 | 1;
}

#endif
