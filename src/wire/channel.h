/* The guest channel, between a keeper and the guest in its sandbox. The guest trusts the keeper.
 * The keeper believes only what the guest says of its own processes, and a frame out of turn costs
 * the guest its kernel.
 *
 * The guest starts with READY. After a sandbox's first READY only, the keeper sends FILL and waits
 * for FILLED. From then on any number of jobs run side by side. A job is a process that the keeper
 * asked for, with all that it starts, and its frames carry its id as their stream.
 *
 *   keeper:  SPAWN            SIGNAL RESIZE...           KILL
 *   guest:          STARTED                     EXITED         KILLED
 *
 * KILL may come at any time after SPAWN, even after EXITED, and is always answered. A job's
 * standard streams are those of relay.h, with the ids that follow its own. Its first EXITED or
 * KILLED closes every stream that it owns, at both ends and without another word. */
#ifndef GB_WIRE_CHANNEL_H
#define GB_WIRE_CHANNEL_H

#include "wire/link.h"

/* The guest's argument in a sandbox with root. */
#define GB_ROOT_ARGUMENT "--root"

/* A snapshot of memory holds the guest of the release that took it. Raise this with any change that
 * such a guest, or keeper/saved.c, would not understand. Its files are then restored alone. */
#define GB_CHANNEL_VERSION 1

#define GB_SPAWN_FRAME_MAX (2 * 1024 * 1024)

/* RLIMIT_NPROC lies this far above pids_max. At exactly the limit, a command whose fork failed
 * would often be gone before the guest looked. */
#define GB_PIDS_SLACK 64

/* What a job leaves in each pipe is sent when it ends, whatever the window, up to this much. */
#define GB_LAST_OUTPUT_MAX (1024 * 1024)

/* The keeper takes ids in blocks. A job has the first for itself and its stdin, and the next two
 * for stdout and stderr. The ids of streams that the guest opens have a bit of their own. */
#define GB_IDS_PER_BLOCK 4
#define GB_GUEST_ID_BIT 0x800000

/* Stands for processes that outlived their job, in OVER_PIDS and the KILLED that follows it. */
#define GB_LEFTOVERS_ID 0

/* In place of a job's id, for a connection under the run's own grant. */
#define GB_RUN_GRANT_JOB 0

enum {
    GB_CHANNEL_READY = 1,
    GB_CHANNEL_FILL,      /* copy the image's project into the workspace, unless its number is 1 */
    GB_CHANNEL_FILLED,    /* a number: 0 or an errno */
    GB_CHANNEL_SPAWN,     /* gb_spawn_head and its strings */
    GB_CHANNEL_STARTED,   /* a number: the pid, or 0; only if it was asked for */
    GB_CHANNEL_SIGNAL,    /* a number, for the job's process group */
    GB_CHANNEL_RESIZE,    /* a number: GB_TERMINAL_SIZE */
    GB_CHANNEL_EXITED,    /* gb_job_report; follows all output written until the exit */
    GB_CHANNEL_KILL,      /* the job's serial */
    GB_CHANNEL_KILLED,    /* every process of the job is gone, and its output is sent */
    GB_CHANNEL_OVER_PIDS, /* this job is to blame; the guest kills only leftovers unasked */
    GB_CHANNEL_OVER_MEMORY, /* a kernel that the host cannot see into has killed for memory */
    GB_CHANNEL_IDLE,        /* no user process is left, after this number of SPAWNs and OPENs */
    GB_CHANNEL_MEASURE,     /* answered by USAGE for each job, and then MEASURED */
    GB_CHANNEL_USAGE,       /* gb_job_report */
    GB_CHANNEL_MEASURED,
    GB_CHANNEL_OPEN,   /* gb_stream_request, from either side */
    GB_CHANNEL_OPENED, /* a number: 0 or an errno; the guest's answer to OPEN */
    GB_CHANNEL_STREAM_DATA,
    GB_CHANNEL_STREAM_END,
    GB_CHANNEL_STREAM_CREDIT,
    GB_CHANNEL_STREAM_CLOSE, /* with a number, it also discards what is still pending */
    /* After its answer the guest says nothing, and only obeys, until one of the last two. */
    GB_CHANNEL_PAUSE,
    GB_CHANNEL_PAUSED,
    GB_CHANNEL_RESUME,
    GB_CHANNEL_RESTORED, /* it is a copy, and keeps only the standard streams; answered by READY */
    GB_CHANNEL_CELL, /* before a SPAWN: a byte for restart, then the context's name and the code */
    GB_CHANNEL_CONTEXT, /* a number, from the list below */
    GB_CHANNEL_WARM,    /* gb_warm_request; once, after FILLED, and only in a sandbox of the pool */
    GB_CHANNEL_WARMED,  /* its answer: what went wrong, as text for the log, or nothing */
};

/* The job of a cell (ports/cell.h) starts a process only if its context is new, and is over when
 * the interpreter has answered. Its report is STREAM_DATA that needs no credit. */
#define GB_REPORT_STREAM 3 /* after the job's id */
enum {
    GB_CONTEXT_BEGUN,   /* so the job's input is wanted */
    GB_CONTEXT_REFUSED, /* there are too many, and nothing runs */
    GB_CONTEXT_LIVES,   /* just before EXITED */
};

typedef enum gb_service {
    /* The keeper's, for the job that the argument names. */
    GB_SERVICE_PROXY,
    GB_SERVICE_BRIDGE,
    /* The guest's. */
    GB_SERVICE_PORT,   /* the argument is a TCP port on loopback */
    GB_SERVICE_FILES,  /* one operation of fs.h */
    GB_SERVICE_WRITES, /* the last steps of one workspace write, as fs.h has them */
} gb_service;

#define GB_KEEPER_SERVICES (GB_SERVICE_BRIDGE + 1)

typedef struct gb_stream_request {
    uint32_t service, argument;
} gb_stream_request;

#define GB_TERMINAL_SIZE(columns, rows) ((uint32_t)(columns) << 16 | (uint32_t)(rows))

/* A variable of the keeper's that no process sees: more authorities to trust, as PEM. */
#define GB_AUTHORITIES_VARIABLE "GLOVEBOX_AUTHORITIES"

/* Strings follow, each ending in a NUL: the working directory and the user (each empty for the
 * image's own), the bridge's socket (empty for none), the arguments, the caller's variables and the
 * keeper's. */
typedef struct gb_spawn_head {
    uint64_t serial; /* from 1, and never used again in this sandbox */
    uint32_t pids_max;
    uint32_t argument_count, caller_variable_count;
    uint32_t terminal_size; /* 0 for pipes */
    uint8_t has_stdin, has_proxy;
    uint8_t is_command;   /* it needs no STARTED, and has the usual port for its proxy */
    uint8_t shares_proxy; /* that proxy is the run's, and stays open after it */
    uint8_t unused[4];
} gb_spawn_head;

#define GB_MODULES_SIZE 512
#define GB_COMPLAINT_MAX 512

/* Has the guest prepare for the run's first process, as guest/spare.h describes. */
typedef struct gb_warm_request {
    uint32_t pids_max, timeout_ms;
    char modules[GB_MODULES_SIZE]; /* to import, with spaces between them */
} gb_warm_request;

typedef struct gb_job_report {
    uint32_t exit_code; /* EXITED */
    uint32_t tasks;     /* USAGE */
    uint64_t cpu_ms, memory_bytes;
} gb_job_report;

#endif
