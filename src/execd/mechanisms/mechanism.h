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
    /* The rest may be NULL. Once, when the host is open and before any boot. */
    bool (*prepare)(const gb_host *host, gb_error *err);
    /* Once an anchor has died, for what a runtime keeps beyond its processes. */
    void (*forget)(const gb_sandbox *sandbox);
} gb_mechanism;

extern const gb_mechanism gb_docker, gb_gvisor;

bool gb_mechanism_choose(const gb_sandbox_config *config, const gb_mechanism **mechanism,
                         gb_error *err);

#endif
