/* What passes between the executor and a keeper: one struct to a SOCK_SEQPACKET message.
 *
 * The keeper reads what its sandbox wrote, so root trusts it with nothing. All that it can ask is
 * one number from gb_monitor_request, and each request acts on its own sandbox alone. What it
 * writes to its standard error goes into the log as one marked string, unread. */
#ifndef GB_WIRE_MONITOR_H
#define GB_WIRE_MONITOR_H

#include "wire/channel.h"
#include "wire/usage.h"

#include <glovebox/execution.h>

/* The keeper starts as id 0 of a user namespace that also maps the sandbox's user, as process 1,
 * with no network, and with these descriptors. */
enum {
    GB_KEEPER_REQUESTS_FD = 3,
    GB_KEEPER_MESSAGES_FD,
    GB_KEEPER_VOLUME_FD,
    GB_KEEPER_EVENTS_FD,
    GB_KEEPER_COUNTERS_FD, /* the first of one for each gb_counter */
    GB_KEEPER_FD_COUNT = GB_KEEPER_COUNTERS_FD + GB_COUNTERS,
};

/* The directories at the top of a volume. */
#define GB_VOLUME_WORKSPACE "workspace"
#define GB_VOLUME_TMP "tmp"
#define GB_VOLUME_STAGING "staging"
#define GB_VOLUME_ROOT "root" /* only with root; it holds overlayfs's two directories */
#define GB_VOLUME_UPPER GB_VOLUME_ROOT "/upper"
#define GB_VOLUME_WORK GB_VOLUME_ROOT "/work"

/* With root, what the keeper's user namespace calls id 0 of the sandbox. The others follow. */
#define GB_KEEPER_FIRST_GUEST_ID 1

typedef enum gb_message_kind {
    GB_MESSAGE_SETUP = 1, /* always the first */
    GB_MESSAGE_BIND,      /* carries a file that holds the spec; before any of those below */
    GB_MESSAGE_EXECUTE,   /* carries a client's connection */
    GB_MESSAGE_FILES,     /* likewise */
    GB_MESSAGE_PROCESSES, /* likewise */
    GB_MESSAGE_END,       /* answer whoever waits, and exit */
    /* Ask to be paused. If it carries a file, first still the guest and write the processes. */
    GB_MESSAGE_PAUSE,
    GB_MESSAGE_RESTORED, /* second, if SETUP says so; carries such a file if memory came back */
} gb_message_kind;

typedef struct gb_monitor_message {
    gb_message_kind kind;
    gb_kill_reason reason; /* END */
    uint64_t evicted;      /* END: the host is short of memory or disk */
    gb_limits limits;      /* SETUP, with all below */
    uint64_t root;
    uint64_t files_changed_max;
    uint64_t start_budget_seconds;
    uint64_t restored; /* the volume holds a snapshot's files */
    uint64_t warms;    /* it is the pool's, so the guest gets WARM with these modules */
    char modules[GB_MODULES_SIZE];
    gb_counter_format counters[GB_COUNTERS];
} gb_monitor_message;

/* The answer repeats the request. One that cannot be granted ends the sandbox instead. */
typedef enum gb_monitor_request {
    GB_MONITOR_BOOT = 1, /* starts the guest; the answer carries its channel */
    GB_MONITOR_BOOTED,   /* the guest has spoken */
    GB_MONITOR_HALT,     /* kills the guest and all in it, and keeps the volume */
    GB_MONITOR_FREEZE,
    GB_MONITOR_THAW,
    /* Starts a proxy with the lists of the run's spec, in place of any before; the answer carries
     * its socket. Never granted if the spec allows no host. */
    GB_MONITOR_PROXY,
    GB_MONITOR_UNFIT, /* the image's project does not fit in the workspace; never granted */
    GB_MONITOR_YIELD, /* lowers its weight against other sandboxes */
    GB_MONITOR_HURRY, /* gives it the usual weight again */
    /* These follow GB_MESSAGE_PAUSE, and the answer comes when the sandbox is to go on. */
    GB_MONITOR_PAUSED,
    GB_MONITOR_PAUSED_AND_SAVED,
    GB_MONITOR_PAUSED_UNCHANGED, /* saved too, and nothing has run since the last time */
    GB_MONITOR_WARMED,           /* after the first BOOTED, if SETUP asked for that */
} gb_monitor_request;

#endif
