/* The adapter of the execution port that talks to glovebox-execd.
 *
 * A thread of the adapter vouches for the sandboxes that it provisioned. The executor's reaper
 * destroys a sandbox that nobody has vouched for within two of its intervals, so the sandboxes of
 * a process that dies or stops do not outlive it for long. */
#ifndef GLOVEBOX_EXECUTOR_H
#define GLOVEBOX_EXECUTOR_H

#include <glovebox/execution.h>

/* A worker's credential for executors on other hosts, from three PEM files such as `glovebox
 * cluster keys` makes. They are read at once. A port keeps what it needs of an identity. */
typedef struct gb_executor_identity gb_executor_identity;

GB_API bool gb_executor_identity_load(const char *ca_file, const char *cert_file,
                                      const char *key_file, gb_executor_identity **identity,
                                      gb_error *err);
GB_API void gb_executor_identity_free(gb_executor_identity *identity);

typedef struct gb_executor_options {
    size_t size;
    const char *socket; /* STATE_DIR/execd/execd.sock */
    void *context;
    /* Asked before each vouching, on the adapter's thread. False has the sandbox destroyed. */
    bool (*lease_is_current)(void *context, const gb_handle *handle);
    /* In place of `socket`: HOST:PORT of an executor's door. Reaching it may take 3 s, and one that
     * is silent for 15 s is given up. Free the port's readers and writers before the port. */
    const char *address;
    const gb_executor_identity *identity;
    bool caller_vouches; /* with gb_executor_vouch; the adapter then does not */
    bool discreet;       /* a failure to reach `address` names neither it nor the cause */
} gb_executor_options;

/* Opens the socket's directory and no more, so a caller may give up root afterwards. Every call
 * connects anew, so the adapter outlasts a restart of the executor. Its thread starts with the
 * first provision. */
GB_API bool gb_executor_open(const gb_executor_options *options, gb_execution **port,
                             gb_error *err);

/* Says that these sandboxes are still wanted. The executor ignores an id that it does not know. */
GB_API bool gb_executor_vouch(gb_execution *port, const char *const *environment_ids, size_t count,
                              gb_error *err);

#endif
