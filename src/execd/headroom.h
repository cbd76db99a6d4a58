/* Whether the host has room for another sandbox. Volumes are sparse and memory is not reserved, so
 * max_sandboxes alone would admit runs to a host that is about to fail those it has. */
#ifndef GB_EXECD_HEADROOM_H
#define GB_EXECD_HEADROOM_H

#include "execd/host.h"

/* GB_EXECUTION_UNAVAILABLE while memory or the volumes' disk is below its configured minimum. */
bool gb_host_check_headroom(const gb_host *host, gb_error *err);

#endif
