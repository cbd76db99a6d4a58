/* Finding out at start-up whether this host can boot a sandbox at all. A runtime can be installed
 * and print its version, and /dev/kvm can open, on a host where no guest will run. */
#ifndef GB_EXECD_TRIAL_H
#define GB_EXECD_TRIAL_H

#include "execd/host.h"

/* Boots one sandbox of the default image and limits, and destroys it. Root asks more of the host,
 * so the sandbox has it if a run may. */
bool gb_trial_boot(gb_host *host, bool allows_root, gb_error *err);

#endif
