/* Whether the host has room for another sandbox. Volumes are sparse and memory is not reserved, so
 * max_sandboxes alone would admit runs to a host that is about to fail those it has.
 * Both functions need the fleet's mutex, so each admission sees all those before it. */
#ifndef GB_EXECD_HEADROOM_H
#define GB_EXECD_HEADROOM_H

#include "execd/member.h"

typedef struct gb_supply {
    uint64_t total;
    int64_t free;         /* less what booting sandboxes and cached writes are about to take */
    uint64_t minimum;     /* to be free when a sandbox is admitted */
    uint64_t per_sandbox; /* what is set aside for one as it boots */
} gb_supply;

bool gb_headroom_measure(const gb_fleet *fleet, gb_supply supplies[GB_RESOURCES], gb_error *err);

/* GB_EXECUTION_UNAVAILABLE while too little is free, or `limits` would promise too much on top of
 * the runs' own; GB_EXECUTION_REJECTED if they would alone. NULL, for the pool, promises nothing.
 */
bool gb_headroom_check(const gb_fleet *fleet, const gb_limits *limits, gb_error *err);

#endif
