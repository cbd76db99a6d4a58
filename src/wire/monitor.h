/* What passes between the executor and a keeper: one struct to a SOCK_SEQPACKET message.
 *
 * The keeper reads what its sandbox wrote, so root trusts it with nothing. All that it can send is
 * one number from gb_plea, and each plea acts on its own sandbox alone. */
#ifndef GB_WIRE_MONITOR_H
#define GB_WIRE_MONITOR_H

#include <glovebox/execution.h>

/* The keeper starts as id 0 of a user namespace that also maps the sandbox's user, as process 1,
 * with no network, and with these descriptors. */
enum {
    GB_KEEPER_PLEAS_FD = 3,
    GB_KEEPER_NOTICES_FD,
    GB_KEEPER_VOLUME_FD,
    GB_KEEPER_EVENTS_FD,
    GB_KEEPER_FD_COUNT,
};

/* The directories at the top of a volume. */
#define GB_VOLUME_WORKSPACE "workspace"
#define GB_VOLUME_TMP "tmp"
#define GB_VOLUME_STAGING "staging"

typedef enum gb_notice_kind {
    GB_NOTICE_SETUP = 1, /* always the first */
    GB_NOTICE_BIND,      /* carries a file that holds the spec; before any of those below */
    GB_NOTICE_EXECUTE,   /* carries a client's connection */
    GB_NOTICE_FILES,     /* likewise */
    GB_NOTICE_END,       /* answer whoever waits, and exit */
} gb_notice_kind;

typedef struct gb_notice {
    gb_notice_kind kind;
    gb_kill_reason reason; /* END */
    uint64_t evicted;      /* END: the host is short of memory or disk */
    gb_limits limits;      /* SETUP, with the two below */
    uint64_t files_changed_max;
    uint64_t start_budget_seconds;
} gb_notice;

typedef enum gb_plea {
    GB_PLEA_BOOT = 1, /* starts the guest; the answer carries its channel */
    GB_PLEA_BOOTED,   /* the guest has spoken */
    GB_PLEA_HALT,     /* kills the guest and all in it, and keeps the volume */
    GB_PLEA_FREEZE,
    GB_PLEA_THAW,
    GB_PLEA_USAGE,
    GB_PLEA_PROXY, /* starts a proxy in place of any before; the answer carries its socket */
    GB_PLEA_UNFIT, /* the image's project does not fit in the workspace; never granted */
    GB_PLEA_YIELD, /* lowers its weight against other sandboxes */
    GB_PLEA_HURRY, /* gives it the usual weight again */
} gb_plea;

/* The answer to every plea. One that cannot be granted ends the sandbox instead. */
typedef struct gb_usage {
    uint64_t oom_kills; /* since the sandbox was made, as is the time */
    uint64_t cpu_us;
    uint64_t memory_bytes;
} gb_usage;

#endif
