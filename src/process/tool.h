/* Running one of the host's own tools to its end, from the command line's process. */
#ifndef GB_PROCESS_TOOL_H
#define GB_PROCESS_TOOL_H

#include "base/buffer.h"

#include <glovebox/error.h>

typedef struct gb_host_tool {
    const char *const *argv; /* argv[0] is a bare name, looked for in the system's directories */
    gb_buffer *output;       /* takes its stdout, or NULL; its stderr is ours */
    bool with_stderr;        /* unless that goes to `output` too, for the caller to explain */
    int namespaces;          /* CLONE_NEW* flags */
    const int *interrupt;    /* kills it on becoming readable */
} gb_host_tool;

/* Fails unless it exits with 0. Of our environment, it sees only the proxy variables. */
bool gb_host_tool_run(const gb_host_tool *tool, gb_error *err);

#endif
