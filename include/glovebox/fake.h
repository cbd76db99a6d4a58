/* The adapter of both ports that executes nothing, for testing their callers.
 *
 * It keeps each workspace in memory, records the commands that it is given and plays scripted
 * results. Timeouts, cancellation, the output cap, both workspace quotas, epochs and tenants work
 * as execution.h says. A sandbox expires after an hour. A command without a script exits 127. */
#ifndef GLOVEBOX_FAKE_H
#define GLOVEBOX_FAKE_H

#include <glovebox/execution.h>

typedef struct gb_fake_file {
    const char *path; /* relative to /workspace */
    const void *data; /* NULL deletes whatever is at the path, with all under it */
    size_t size;
} gb_fake_file;

/* What a command does, in the order of these fields. */
typedef struct gb_fake_script {
    size_t size;
    const char *const *argv; /* ends in NULL; the command's must equal it */
    const gb_fake_file *files;
    size_t file_count;
    const void *stdout_data;
    size_t stdout_size;
    const void *stderr_data;
    size_t stderr_size;
    bool echo_stdin;      /* copies stdin to stdout, up to its end */
    uint64_t duration_ms; /* really passes, so a timeout or a cancellation can cut it short */
    int exit_code;
    gb_kill_reason killed_by; /* in place of the exit code */
} gb_fake_script;

typedef struct gb_fake_command {
    gb_handle handle;
    const char *const *argv;
    const char *working_directory; /* resolved and relative to /workspace; "" for that itself */
    uint64_t timeout_seconds;      /* the one that applied */
    const void *stdin_data;        /* NULL for none, and for streamed input */
    size_t stdin_size;
} gb_fake_command;

GB_API bool gb_fake_open(gb_execution **port, gb_error *err);

/* Copies the script, for every sandbox of the port. The latest script for an argv is played. */
GB_API bool gb_fake_add_script(gb_execution *port, const gb_fake_script *script, gb_error *err);

/* The commands that started, counted from 0, or NULL past the last. Each lasts as long as the port.
 * Recording stops at 64 MiB. */
GB_API const gb_fake_command *gb_fake_command_at(gb_execution *port, size_t index);

#endif
