/* A mechanism boots the guest and joins it to its channel, and does nothing else. This directory is
 * the only code that knows a runtime. */
#ifndef GB_EXECD_MECHANISMS_MECHANISM_H
#define GB_EXECD_MECHANISMS_MECHANISM_H

#include "execd/sandbox.h"

typedef struct gb_mechanism {
    /* Whether the host has what it needs. */
    bool (*check)(gb_error *err);
    /* Starts the sandbox's anchor. `channel` is the guest's end of a stream socket. */
    bool (*boot)(gb_sandbox *sandbox, int channel, gb_error *err);
    /* Once the guest has spoken, and before any command. */
    bool (*settle)(gb_sandbox *sandbox, gb_error *err);
} gb_mechanism;

extern const gb_mechanism gb_gvisor;

bool gb_mechanism_choose(const gb_sandbox_config *config, const gb_mechanism **mechanism,
                         gb_error *err);

#endif
