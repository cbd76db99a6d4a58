/* The ports' types as the internal protocol spells them. Decoders trust nothing: they check types,
 * ranges and paths, and fail with GB_EXECUTION_REJECTED. Arguments, variables and paths may be any
 * bytes, so they travel through gb_escape_name. */
#ifndef GB_WIRE_CODEC_H
#define GB_WIRE_CODEC_H

#include "base/strings.h"
#include "egress/traffic.h"
#include "ports/cell.h"
#include "ports/values.h"

#include <jansson.h>

/* A decoded spec, and the memory that it points into. */
typedef struct gb_owned_spec {
    gb_spec spec;
    json_t *message;
    gb_strings environment;
    gb_destination *destinations, *package_destinations;
} gb_owned_spec;

json_t *gb_spec_encode(const gb_spec *spec);
bool gb_spec_decode(json_t *message, gb_owned_spec *owned, gb_error *err);
void gb_owned_spec_release(gb_owned_spec *owned);

#define GB_LABEL_SIZE 160

/* The decisions of the grant that a run holds come as those of a process with this id. */
#define GB_RUN_GRANT_ID "run-grant"

/* What comes with a grant: the hosts that a worker answers for, and the authorities to trust. */
typedef struct gb_broker_order {
    char id[GB_ID_SIZE]; /* under which a worker accepts the connections to `hosts` */
    gb_destination_list hosts;
    char *authorities; /* PEM, or NULL */
    /* Unless this is empty, a command uses the run's grant, which stays open after it. The
     * decisions then go to the sandbox's follower, under this label. */
    char run_label[GB_LABEL_SIZE];
    /* At the client, in place of on_egress. It also gets the end of each connection. */
    void (*on_event)(void *context, const gb_egress_event *event);
} gb_broker_order;

void gb_broker_order_release(gb_broker_order *order);

/* A command or a process as its keeper gets it. Its stdin follows in frames. */
typedef struct gb_order {
    gb_strings argv, environment;
    char *working_directory;
    char *user, *absolute_directory; /* or NULL */
    uint64_t timeout_seconds;
    uint64_t maximum_output_bytes;
    bool has_stdin, shared_stdin, truncate_output;
    bool confirms; /* its client knows GB_FEATURE_PROCESSES */
    bool wants_started, wants_ends;
    unsigned grant;
    char bridge_socket[108]; /* empty for none */
    char bridge_token[256];
    gb_broker_order broker;
    char *code; /* NULL unless it is a cell, as which it has the next two */
    char context[GB_CONTEXT_NAME_SIZE];
    bool restart_context;
} gb_order;

json_t *gb_order_encode(const gb_command *command, const gb_execute_options *options);
void gb_order_add_cell(json_t *order, const gb_cell *cell);
bool gb_order_decode(json_t *message, gb_order *order, gb_error *err);
void gb_order_release(gb_order *order);

#define GB_PROCESSES_MAX 128           /* running in one sandbox */
#define GB_PROCESSES_KEPT_MAX 512      /* with those that have ended */
#define GB_PROCESS_ARGV_SHOWN_MAX 2048 /* bytes */
#define GB_PROCESS_OUTPUT_BYTES (1024 * 1024)
#define GB_SANDBOX_OUTPUT_BYTES (16 * 1024 * 1024)

/* What a keeper knows of a process. */
typedef struct gb_process_info {
    char id[GB_ID_SIZE];
    char label[GB_LABEL_SIZE]; /* as its starter gave it; printable ASCII */
    gb_strings argv;           /* its first GB_PROCESS_ARGV_SHOWN_MAX bytes */
    bool has_terminal, has_grant, ended;
    uint32_t pid; /* inside the sandbox */
    int exit_code;
    gb_kill_reason killed_by;
    int64_t started_at_ms, ended_at_ms;
    uint64_t cpu_ms, memory_bytes; /* as the guest last reported them */
    uint64_t output_bytes;         /* so far, which is the cursor after the latest */
} gb_process_info;

json_t *gb_process_info_encode(const gb_process_info *info);
bool gb_process_info_decode(json_t *message, gb_process_info *info, gb_error *err);
void gb_process_info_release(gb_process_info *info);

#define GB_CURSOR_LAST_READ INT64_MAX    /* where the last delivered read ended */
#define GB_CURSOR_LATEST (INT64_MAX - 1) /* only output that is still to come */

/* The second REQUEST of the operation `processes`. Each `op` uses the fields that it needs. */
typedef struct gb_process_request {
    char op[16];
    char id[GB_ID_SIZE];       /* write: empty for the command that has shared_stdin */
    char label[GB_LABEL_SIZE]; /* start: it comes back with the process and its decisions */
    uint32_t terminal_size;    /* start: GB_TERMINAL_SIZE, or 0 for pipes */
    bool attach;               /* start */
    bool kill_on_detach;       /* start, attach and write */
    uint64_t cursor;           /* attach and read */
    uint64_t wait_ms, max_bytes;
    bool whole_characters; /* read: hold back the start of a character until it is complete */
    uint16_t port;         /* connect */
    const char *tree;      /* fs_write: the workspace's directory that UNPACK fills; may be NULL */
    const gb_broker_order *broker; /* start: it travels in the order; may be NULL */
} gb_process_request;

json_t *gb_process_request_encode(const gb_process_request *request);
bool gb_process_request_decode(json_t *message, gb_process_request *request, gb_error *err);

json_t *gb_handle_encode(const gb_handle *handle);
bool gb_handle_decode(json_t *message, gb_handle *handle, gb_error *err);

/* Without the bytes of the output and its tails, and without the changes. */
json_t *gb_result_encode(const gb_result *result);
bool gb_result_decode(json_t *message, gb_result *result, gb_error *err);

json_t *gb_change_encode(const gb_file_change *change);
bool gb_change_decode(json_t *message, gb_file_change *change, gb_error *err);

json_t *gb_decision_encode(const gb_egress_event *event);
bool gb_decision_decode(json_t *message, gb_egress_event *event, gb_error *err);

json_t *gb_entry_encode(const gb_entry *entry);
bool gb_entry_decode(json_t *message, gb_entry *entry, gb_error *err);

json_t *gb_file_info_encode(const gb_file_info *info);
bool gb_file_info_decode(json_t *message, gb_file_info *info, gb_error *err);

/* The message's "path", checked, for free(). */
bool gb_path_decode(json_t *message, char **path, gb_error *err);

#endif
