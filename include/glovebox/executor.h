/* The adapter of the execution port that talks to glovebox-execd.
 *
 * A thread of the adapter vouches for the sandboxes that it provisioned. The executor's reaper
 * destroys a sandbox that nobody has vouched for within two of its intervals, so the sandboxes of
 * a process that dies or stops do not outlive it for long. */
#ifndef GLOVEBOX_EXECUTOR_H
#define GLOVEBOX_EXECUTOR_H

#include <glovebox/execution.h>

typedef struct gb_executor_options {
    size_t size;
    const char *socket; /* STATE_DIR/execd/execd.sock */
    void *context;
    /* Asked before each vouching, on the adapter's thread. False has the sandbox destroyed. */
    bool (*lease_is_current)(void *context, const gb_handle *handle);
} gb_executor_options;

/* Opens the socket's directory and no more, so a caller may give up root afterwards. Every call
 * connects anew, so the adapter outlasts a restart of the executor. Its thread starts with the
 * first provision. */
GB_API bool gb_executor_open(const gb_executor_options *options, gb_execution **port,
                             gb_error *err);

#endif
