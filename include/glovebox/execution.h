/* The execution port: provision a sandbox, execute commands in it, destroy it.
 *
 * Adapters are in fake.h and executor.h. No type here holds a host path. An adapter may be used
 * from several threads, and the commands of one handle take turns. */
#ifndef GLOVEBOX_EXECUTION_H
#define GLOVEBOX_EXECUTION_H

#include <glovebox/cancel.h>
#include <glovebox/egress.h>
#include <glovebox/error.h>

#define GB_ARGV_BYTES_MAX (1024 * 1024)      /* all arguments, each with its NUL */
#define GB_ENVIRONMENT_BYTES_MAX (64 * 1024) /* all variables, likewise */
#define GB_USER_BYTES_MAX 256

typedef struct gb_execution gb_execution;

/* Every field is required: zero is refused, and never means unlimited. */
typedef struct gb_limits {
    uint64_t cpu_millicores;
    uint64_t memory_bytes;
    uint64_t pids_max;        /* processes and threads */
    uint64_t workspace_bytes; /* /workspace and /tmp together */
    uint64_t inodes_max;
    uint64_t wall_clock_seconds; /* for each command */
} gb_limits;

/* Where a script inside the sandbox reaches the tool bridge, and its one-time token. */
typedef struct gb_bridge_endpoint {
    const char *sandbox_socket; /* NULL for /run/glovebox/bridge.sock */
    const char *token;
} gb_bridge_endpoint;

typedef struct gb_spec {
    size_t size;
    const char *tenant_id;    /* [a-z0-9][a-z0-9_-]{0,62} */
    const char *run_id;       /* [A-Za-z0-9_-]{1,63} */
    uint64_t lease_epoch;     /* from 1 */
    const char *image_digest; /* "sha256:" and 64 hex digits */
    gb_limits limits;
    gb_egress_policy egress;
    /* "NAME=value" strings ending in NULL, or NULL. The sandbox sets HOME, PATH, PWD and TMPDIR
     * itself and refuses them here. */
    const char *const *environment;
    const gb_bridge_endpoint *bridge; /* must be NULL: see gb_execute_options */
    bool keep; /* unvouched, it is frozen for sandbox.keep_grace_seconds before it is reaped */
    /* All of / is writable, and commands may run as any of the image's accounts. The executor's
     * policy must allow it. */
    bool root;
} gb_spec;

/* A plain value: copy it freely. Times are milliseconds since the Unix epoch. */
typedef struct gb_handle {
    char environment_id[GB_ID_SIZE];
    char tenant_id[GB_ID_SIZE];
    char run_id[GB_ID_SIZE];
    uint64_t lease_epoch;
    int64_t created_at_ms;
    int64_t expires_at_ms;
} gb_handle;

typedef struct gb_command {
    size_t size;
    const char *const *argv;       /* ends in NULL; argv[0] is absolute or a bare name */
    const char *working_directory; /* relative to /workspace; NULL for /workspace itself */
    uint64_t timeout_seconds;      /* can only lower wall_clock_seconds; 0 leaves it */
    const void *stdin_data;        /* NULL for /dev/null */
    size_t stdin_size;
    uint64_t maximum_output_bytes; /* required; stdout and stderr together */
    /* The caller's own "NAME=value" strings ending in NULL, or NULL. They win over every other
     * variable, and never decide where argv[0] is found. */
    const char *const *environment;
    bool truncate_output; /* past maximum_output_bytes, drop output rather than kill */
    /* These two need a sandbox with root. The first is an account, as NAME or UID with an optional
     * :GROUP or :GID, and the second takes the place of working_directory. Where one is NULL, the
     * image's USER or WORKDIR applies. */
    const char *user;
    const char *absolute_directory;
} gb_command;

typedef enum gb_stream {
    GB_STDOUT = 1,
    GB_STDERR = 2,
} gb_stream;

#define GB_BRIDGE_LINE_MAX (2 * 1024 * 1024) /* a longer request closes its connection */

/* One request that a command made over the bridge. */
typedef struct gb_bridge_call gb_bridge_call;

/* Stops the command's timeout until the reply, as while a person decides. Expiry still applies. */
GB_API void gb_bridge_hold(gb_bridge_call *call);

/* Polls readable once the command is over, and nobody waits for the reply. Do not read it. */
GB_API int gb_bridge_abandoned_fd(const gb_bridge_call *call);

/* Callbacks run on the thread that called gb_execute. */
typedef struct gb_execute_options {
    size_t size;
    void *context; /* first argument of each callback */
    /* Takes output as it comes, in place of the result. While it blocks, so does the command's
     * output. Returning false cancels the command. */
    bool (*on_output)(void *context, gb_stream stream, const void *data, size_t size);
    const gb_cancel *cancel;
    bool stream_stdin; /* feed the command from stdin_fd until its end, not from stdin_data */
    int stdin_fd;
    /* gb_grant bits: which of the spec's egress lists the sandbox may use until the call ends. */
    unsigned grant;
    void (*on_egress)(void *context, const gb_egress_decision *decision);
    /* A socket inside the sandbox for this call, which the command finds in GLOVEBOX_BRIDGE_SOCKET
     * and GLOVEBOX_BRIDGE_TOKEN. Each line written to it comes to on_bridge, unchecked and one at a
     * time. on_bridge returns the reply from malloc(), without a newline, or NULL to cancel. */
    const gb_bridge_endpoint *bridge;
    char *(*on_bridge)(void *context, gb_bridge_call *call, const char *request, size_t size);
    /* The command's turn has come. It may lower the timeout, or fail the call before it starts. */
    bool (*on_turn)(void *context, uint64_t *timeout_seconds, gb_error *err);
    void (*on_start)(void *context); /* it was accepted; before any output */
    /* False once the result would reach nobody. Its changes and events then wait for the next. */
    bool (*is_awaited)(void *context);
    bool shared_stdin; /* its input comes from another connection, as a server's does */
    const struct gb_broker_order *broker; /* for a server's own use; leave it NULL */
} gb_execute_options;

typedef enum gb_kill_reason {
    GB_NOT_KILLED,
    GB_KILL_TIMEOUT,
    GB_KILL_MEMORY,
    GB_KILL_OUTPUT_LIMIT,
    GB_KILL_PIDS,
    GB_KILL_DISK,
    GB_KILL_CANCELLED, /* also when the sandbox is destroyed under the command */
    GB_KILL_EXPIRED,
    GB_KILL_SERVICE_SHUTDOWN,
} gb_kill_reason;

typedef enum gb_change_kind {
    GB_CREATED,
    GB_MODIFIED,
    GB_DELETED,
} gb_change_kind;

typedef struct gb_file_change {
    char *path; /* relative to /workspace; any bytes but NUL */
    gb_change_kind change;
    uint64_t size_bytes;
    char sha256[GB_SHA256_SIZE]; /* empty for a deletion, or a large file that was not hashed */
} gb_file_change;

typedef struct gb_output {
    char *data; /* followed by a NUL that `length` does not count */
    size_t length;
    bool truncated;
} gb_output;

/* What happened to the sandbox as a whole, rather than to one command. */
typedef enum gb_sandbox_event_kind {
    GB_EVENT_MEMORY,
    GB_EVENT_PIDS,
    GB_EVENT_DISK,
    GB_EVENT_RESTARTED,
} gb_sandbox_event_kind;

#define GB_SANDBOX_EVENTS_MAX 8

typedef struct gb_sandbox_event {
    gb_sandbox_event_kind kind;
    char message[252]; /* printable ASCII */
} gb_sandbox_event;

#define GB_OUTPUT_TAIL_MAX (32 * 1024)

typedef struct gb_result {
    int exit_code; /* -1 exactly when killed_by is set; 128 + n after the command's own signal */
    gb_output standard_output;
    gb_output standard_error;
    bool timed_out;
    gb_kill_reason killed_by;
    gb_file_change *files_changed; /* in byte order of path */
    size_t files_changed_count;
    bool files_changed_truncated;
    uint64_t duration_ms;
    uint64_t cpu_ms;                                /* of the whole sandbox while the command ran */
    uint64_t memory_peak_bytes;                     /* the same, sampled, with its file cache */
    gb_sandbox_event events[GB_SANDBOX_EVENTS_MAX]; /* since the last result */
    size_t event_count;
    /* With truncate_output: the last bytes of what was dropped. `truncated` says that there were
     * more before them. `data` may be NULL. */
    gb_output standard_output_tail, standard_error_tail;
} gb_result;

/* Fails with GB_EXECUTION_UNAVAILABLE or GB_EXECUTION_REJECTED, or with GB_LEASE_LOST if the run
 * has a sandbox of a later epoch. The run's sandboxes of earlier epochs are destroyed. */
GB_API bool gb_provision(gb_execution *port, const gb_spec *spec, gb_handle *handle, gb_error *err);

/* A killed command is a result, with its output so far, and no failure. `options` may be NULL.
 * Besides the three classes, it fails with
 *   GB_WORKSPACE_LOST    the sandbox is gone, and the command did not start
 *   GB_LEASE_LOST        the handle's epoch is not the sandbox's, or a later one has a sandbox
 *   GB_WORKSPACE_ESCAPE  the working directory is malformed or leads outside
 *   GB_TOOL_VALIDATION   the working directory does not exist
 *   GB_OUTCOME_UNKNOWN   the command may have run */
GB_API bool gb_execute(gb_execution *port, const gb_handle *handle, const gb_command *command,
                       const gb_execute_options *options, gb_result **result, gb_error *err);

/* Ends the sandbox, then erases its volume. Succeeds if the sandbox is already gone. */
GB_API bool gb_destroy(gb_execution *port, const gb_handle *handle, gb_error *err);

GB_API void gb_result_free(gb_result *result);

/* No call may be in flight. Sandboxes that were not destroyed fall to the reaper. */
GB_API void gb_execution_free(gb_execution *port);

/* "TIMEOUT", "CREATED" and so on. NULL for GB_NOT_KILLED and for a value out of range. */
GB_API const char *gb_kill_reason_name(gb_kill_reason reason);
GB_API const char *gb_change_kind_name(gb_change_kind kind);
GB_API const char *gb_sandbox_event_name(gb_sandbox_event_kind kind);

#endif
