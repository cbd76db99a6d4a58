/* One command or process, as the keeper knows it: its streams, its timeout and how it ended. A
 * command is a process that has no name, has a limit on its output, and keeps none once it is read.
 * Clients look at these fields on each pass of the loop, so nothing here knows of a client. */
#ifndef GB_KEEPER_PROCESS_H
#define GB_KEEPER_PROCESS_H

#include "keeper/bridge.h"
#include "keeper/brokered.h"
#include "keeper/cell.h"
#include "keeper/grants.h"
#include "keeper/guest.h"
#include "keeper/output.h"
#include "wire/codec.h"

/* A fork bomb can starve the guest, so after this long the host kills the whole kernel. */
#define GB_KILL_TIMEOUT_MS 1500

typedef enum gb_process_state {
    GB_PROCESS_RUNNING,
    GB_PROCESS_KILLING, /* the guest has yet to say that it is gone */
    GB_PROCESS_GONE,    /* from the guest; its grant may still be closing */
    GB_PROCESS_ENDED,
} gb_process_state;

typedef struct gb_process {
    struct gb_process *next;
    gb_guest *guest;
    uint32_t job;
    uint64_t serial;
    gb_process_state state;
    gb_process_info info;
    unsigned clients;  /* that point to it */
    bool started;      /* the guest has given its pid */
    bool exited;       /* by itself */
    bool signalled;    /* it is killed because a caller sent SIGKILL, which is no kill reason */
    const char *fault; /* of the guest, if that ended it with no known outcome */
    int64_t started_at, ended_at;
    int64_t deadline; /* of the timeout, and after a kill of the guest's answer */
    int64_t held_at;  /* while the timeout is stopped, else 0 */

    size_t input_credit;
    bool input_open;
    bool input_shared; /* and no connection has claimed it yet */

    gb_output_log output;
    uint64_t output_limit;
    bool truncates;
    bool end_delivered;   /* a result has told of its end */
    uint64_t dropped[2];  /* past the limit, of stdout and of stderr */
    gb_buffer tails[2];   /* the last of those bytes */
    uint32_t owed[2];     /* bytes that the guest has had no credit for */
    uint64_t unread_from; /* by the slowest attached client, or UINT64_MAX */
    uint64_t read_cursor;

    gb_open_grant grant;
    gb_brokered brokered;
    const gb_open_grant *run_grant; /* if it is a command that uses that one instead */
    gb_bridge *bridge;              /* or NULL */
    bool left_a_call;               /* of the bridge, which its client is still answering */

    /* A command's. */
    bool alone;      /* no other process could have filled the volume */
    bool saw_filled; /* the volume filled up while it ran, through somebody's doing */
    uint64_t first_cpu_us, memory_peak_bytes;
    gb_cell_state *cell; /* or NULL */
} gb_process;

static inline bool gb_process_is_command(const gb_process *process)
{
    return !*process->info.id;
}

/* Does nothing unless it is running. With GB_NOT_KILLED it ends as if by its own SIGKILL. */
void gb_process_kill(gb_process *process, gb_kill_reason reason);

/* The same, but a cell is first interrupted, and killed only if it then goes on. */
void gb_process_stop(gb_process *process, gb_kill_reason reason);

/* For when its deadline has passed: stops it, or takes the next step in that. */
void gb_process_pass_deadline(gb_process *process);

void gb_process_signal(gb_process *process, uint32_t signal);
void gb_process_resize(gb_process *process, uint32_t size);

/* Stops its timeout, or lets it go on. */
void gb_process_hold(gb_process *process, bool held);

/* Returns how much the guest has room for, and was sent. Once input is closed, that is none. */
size_t gb_process_feed(gb_process *process, const char *data, size_t size);
void gb_process_end_input(gb_process *process);

/* A frame of one of its standard streams. False for nonsense. */
bool gb_process_take_stream(gb_process *process, const gb_frame *frame);

/* Drops old output, and lets the guest send more unless an attached client is behind. */
void gb_process_make_room(gb_process *process);

/* Adds its outcome to a result. */
void gb_process_describe(const gb_process *process, gb_result *result);

void gb_process_free(gb_process *process);

#endif
