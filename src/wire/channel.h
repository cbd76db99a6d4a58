/* The guest channel, between a keeper and the guest in its sandbox. The guest trusts the keeper.
 * The keeper believes only the guest's output, exit status and reports of a limit reached, and any
 * frame out of turn costs the guest its sandbox.
 *
 *   guest:   READY         STDOUT STDERR CREDIT...  EXITED or OVER_*          KILLED  IDLE
 *   keeper:         START  STDIN... STDIN_END                            KILL
 *
 * After a sandbox's first READY only, the keeper sends FILL and waits for FILLED.
 * KILL may come at any time after START, and is always answered. The streams of relay.h pass in
 * both directions while a command runs. */
#ifndef GB_WIRE_CHANNEL_H
#define GB_WIRE_CHANNEL_H

#include "wire/link.h"

#define GB_START_FRAME_MAX (2 * 1024 * 1024)
#define GB_STDIN_WINDOW (4 * GB_CHUNK_SIZE)

/* RLIMIT_NPROC lies this far above pids_max. At exactly the limit, a command whose fork failed
 * would often be gone before the guest looked. */
#define GB_PIDS_SLACK 64

enum {
    GB_CHANNEL_READY = 1,
    GB_CHANNEL_START,
    GB_CHANNEL_STDIN,
    GB_CHANNEL_STDIN_END,
    GB_CHANNEL_CREDIT, /* a number of bytes of stdin */
    GB_CHANNEL_STDOUT,
    GB_CHANNEL_STDERR,
    GB_CHANNEL_EXITED, /* a number; follows all output written until the exit */
    GB_CHANNEL_OVER_PIDS,
    GB_CHANNEL_KILL,
    GB_CHANNEL_KILLED, /* every process of the command is gone, and its output is sent */
    GB_CHANNEL_IDLE,   /* no user process is left */
    GB_CHANNEL_OPEN,   /* a new stream, to the service with this number */
    GB_CHANNEL_STREAM_DATA,
    GB_CHANNEL_STREAM_END,
    GB_CHANNEL_STREAM_CREDIT,
    GB_CHANNEL_STREAM_CLOSE,
    GB_CHANNEL_FILL,        /* copy the image's project into the workspace */
    GB_CHANNEL_FILLED,      /* a number: 0 or an errno */
    GB_CHANNEL_OVER_MEMORY, /* a kernel that the host cannot see into has killed for memory */
};

typedef enum gb_service {
    GB_SERVICE_PROXY,
    GB_SERVICE_BRIDGE,
    GB_SERVICE_COUNT,
} gb_service;

/* START holds this, then strings that each end in a NUL: the working directory, the bridge's
 * socket (empty for none), the arguments and the variables. */
typedef struct gb_start {
    uint32_t pids_max;
    uint32_t argument_count;
    uint32_t has_stdin;
    uint32_t has_proxy;
} gb_start;

#endif
