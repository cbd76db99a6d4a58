/* A mechanism boots the guest and joins it to its channel, and does nothing else. This directory is
 * the only code that starts a runtime. */
#ifndef GB_EXECD_MECHANISMS_MECHANISM_H
#define GB_EXECD_MECHANISMS_MECHANISM_H

#include "execd/sandbox.h"

extern const gb_mechanism gb_docker, gb_gvisor, gb_microvm;

bool gb_mechanism_choose(const gb_sandbox_config *config, const gb_mechanism **mechanism,
                         gb_error *err);

/* Fails with GB_EXECUTION_REJECTED for limits that the host's mechanism cannot run within. */
bool gb_mechanism_check_limits(const gb_host *host, const gb_limits *limits, gb_error *err);

#endif
