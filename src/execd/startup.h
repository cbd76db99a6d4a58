/* Making the host ready for sandboxes. */
#ifndef GB_EXECD_STARTUP_H
#define GB_EXECD_STARTUP_H

#include "execd/host.h"

/* Takes over `state`. On failure the caller still closes the host. */
bool gb_host_open(const gb_sandbox_config *config, int state, gb_host *host, gb_error *err);
void gb_host_close(gb_host *host);

#endif
