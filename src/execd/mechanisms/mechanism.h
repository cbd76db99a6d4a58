/* A mechanism boots the guest and joins it to its channel, and does nothing else. This directory is
 * the only code that starts a runtime. */
#ifndef GB_EXECD_MECHANISMS_MECHANISM_H
#define GB_EXECD_MECHANISMS_MECHANISM_H

#include "execd/sandbox.h"

typedef struct gb_mechanism {
    /* Starts the sandbox's anchor. `channel` is the guest's end of a stream socket. */
    bool (*boot)(gb_sandbox *sandbox, int channel, gb_error *err);
    /* Once the guest has spoken, and before any command. */
    bool (*settle)(gb_sandbox *sandbox, gb_error *err);
    uint64_t least_memory_bytes;
    const char *advice; /* for an operator whose runtime does not boot */
    /* The rest may be NULL. Whether the host has what it needs. */
    bool (*check)(gb_error *err);
    /* Once, when the host is open and before any caller's boot. */
    bool (*prepare)(gb_host *host, gb_error *err);
    /* Once an anchor has died, for what a runtime keeps beyond its processes. */
    void (*forget)(const gb_sandbox *sandbox);
} gb_mechanism;

extern const gb_mechanism gb_docker, gb_gvisor, gb_microvm;

bool gb_mechanism_choose(const gb_sandbox_config *config, const gb_mechanism **mechanism,
                         gb_error *err);

/* Fails with GB_EXECUTION_REJECTED for limits that the host's mechanism cannot run within. */
bool gb_mechanism_check_limits(const gb_host *host, const gb_limits *limits, gb_error *err);

#endif
