/* A sandbox's processes and ports, through its keeper. Any client of the executor can reach any
 * process. A port that is not an executor's, and an executor of an earlier release, refuse each of
 * these by name with GB_EXECUTION_REJECTED. */
#ifndef GB_WIRE_CLIENT_PROCESSES_H
#define GB_WIRE_CLIENT_PROCESSES_H

#include "wire/channel.h"
#include "wire/codec.h"
#include "wire/protocol.h"

/* One connection about one process. Release it whatever the outcome. */
typedef struct gb_process_link {
    gb_link link;
    int64_t deadline; /* a while after the sandbox must have expired */
    gb_process_info process;
    uint64_t cursor, dropped_bytes;
    size_t credit;       /* for input */
    bool input_refused;  /* the process takes no more */
    uint64_t byte_count; /* of input that was passed on, once it is refused or finished */
    bool explained;      /* the peer said why it failed */
    gb_result *result;   /* NULL until a result begins */
    json_t *reply;       /* NULL until it is whole */
} gb_process_link;

#define GB_AUTO_PROCESS_LINK GB_CLEANUP(gb_process_link_release) gb_process_link
#define GB_NO_PROCESS_LINK ((gb_process_link){.link.fd = -1})

void gb_process_link_release(gb_process_link *self);

/* The caller picks the request's id, and the same id again gives the same process. Of the command,
 * only argv, environment, working_directory and timeout_seconds count. With the request's `attach`
 * the link is attached from the first byte. GB_OUTCOME_UNKNOWN if contact is lost. */
bool gb_process_start(gb_execution *port, const gb_handle *handle, gb_process_request request,
                      const gb_command *command, unsigned grant, gb_process_link *self,
                      gb_error *err);

/* On an attached link the caller polls `link` itself. It sends DATA within `credit`, END, RESIZE,
 * SIGNAL and CANCEL, takes STDOUT and STDERR, and gives gb_process_take every other frame. */
bool gb_process_attach(gb_execution *port, const gb_handle *handle, gb_process_request request,
                       gb_process_link *self, gb_error *err);
bool gb_process_take(gb_process_link *self, const gb_frame *frame, gb_error *err);

/* Fills `result`, with its output, and `process`. `cancel`, which may be NULL, ends the wait. */
bool gb_process_read(gb_execution *port, const gb_handle *handle, gb_process_request request,
                     const gb_cancel *cancel, gb_process_link *self, gb_error *err);

/* Says that a whole result has been delivered. Without this, the next one has its changes and
 * events too, and a read with GB_CURSOR_LAST_READ its output. */
void gb_process_confirm(gb_process_link *self);

/* Opens a link for input alone. Between the other two calls, END, RESIZE and SIGNAL may be queued
 * on it. Each waits for a process that does not read until `cancel` fires or `deadline` passes,
 * and then fails with GB_OUTCOME_UNKNOWN. Input that the process refuses is no failure. */
bool gb_process_open_input(gb_execution *port, const gb_handle *handle, gb_process_request request,
                           gb_process_link *self, gb_error *err);
bool gb_process_send(gb_process_link *self, const char *data, size_t size, const gb_cancel *cancel,
                     gb_error *err);
bool gb_process_finish_input(gb_process_link *self, const gb_cancel *cancel, gb_error *err);

/* Visits each, the oldest first. */
bool gb_process_list(gb_execution *port, const gb_handle *handle,
                     void (*visit)(void *context, const gb_process_info *process), void *context,
                     gb_error *err);

/* What the whole sandbox uses, as the host counts it. The link's `reply` gets cpu_us, memory_bytes,
 * disk_bytes and disk_free_bytes. */
bool gb_process_read_usage(gb_execution *port, const gb_handle *handle, gb_process_link *self,
                           gb_error *err);

/* Ends each read that waits, and detaches each attached client, whoever's they are. */
bool gb_process_interrupt(gb_execution *port, const gb_handle *handle, gb_error *err);

/* Takes batches of one process's decisions. The keeper forgets a batch only once this succeeds. */
typedef bool gb_decisions_sink(void *context, const gb_process_info *process,
                               const gb_egress_event *decisions, size_t count, gb_error *err);

/* Makes this client the one that gets the sandbox's decisions, in place of any other. While there
 * is none, 16384 decisions wait, and then the proxy refuses. */
bool gb_process_open_decisions(gb_execution *port, const gb_handle *handle, gb_process_link *self,
                               gb_error *err);

/* Returns once the sandbox has ended or another client has taken over, and when `cancel` fires. */
bool gb_process_follow_decisions(gb_process_link *self, gb_decisions_sink *store, void *context,
                                 const gb_cancel *cancel, gb_error *err);

/* Offers to take one connection for the broker: of the grant `id`, or of any process's if that is
 * empty. A client's `first` offer ends all others, since their clients may have vanished. */
bool gb_brokered_offer(gb_execution *port, const gb_handle *handle, const char *id, bool first,
                       const gb_cancel *cancel, gb_process_link *self, gb_error *err);

/* Waits for that connection, and names its grant. The link is then for wire/pump.h. `id` is empty
 * if the offer was ended, or `cancel` fired. */
bool gb_brokered_accept(gb_process_link *self, const gb_cancel *cancel, char id[GB_ID_SIZE],
                        gb_error *err);

/* Connects to a TCP port inside. The link is then for wire/pump.h. GB_NOT_FOUND if nothing listens.
 */
bool gb_port_connect(gb_execution *port, const gb_handle *handle, uint16_t number, gb_link *link,
                     gb_error *err);

/* Connects to the guest's file service, for wire/client/fs.h. `tree` is NULL, or the
 * directory that UNPACK is about to fill, from /workspace. */
bool gb_fs_connect(gb_execution *port, const gb_handle *handle, bool writes, const char *tree,
                   gb_link *link, gb_error *err);

#endif
