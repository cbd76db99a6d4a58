/* Whether the host has room for another sandbox. Volumes are sparse and memory is not reserved, so
 * max_sandboxes alone would admit runs to a host that is about to fail those it has. */
#ifndef GB_EXECD_HEADROOM_H
#define GB_EXECD_HEADROOM_H

#include "execd/table.h"

/* Somewhat more than an idle sandbox of the default limits takes. */
#define GB_NEW_SANDBOX_MEMORY_BYTES (32 << 20)

typedef struct gb_supply {
    uint64_t total;
    int64_t free;         /* less what booting sandboxes and cached writes are about to take */
    uint64_t minimum;     /* to be free when a sandbox is admitted */
    uint64_t per_sandbox; /* what is set aside for one as it boots */
} gb_supply;

/* The host's own figures, with nothing taken off `free`. */
bool gb_headroom_measure_host(const gb_host *host, gb_supply supplies[GB_RESOURCES], gb_error *err);

/* These need the fleet's mutex, so each admission sees all those before it. The second fails with
 * GB_EXECUTION_UNAVAILABLE while too little is free. */
bool gb_headroom_measure(const gb_fleet *fleet, gb_supply supplies[GB_RESOURCES], gb_error *err);
bool gb_headroom_check(const gb_fleet *fleet, gb_error *err);

#endif
