/* A call on a run, from its admission to its entry in the audit trail. While one is in flight the
 * run's lease is kept, and the end of the lease cancels it. Nothing here knows of HTTP. */
#ifndef GB_WORKER_CALLS_CALL_H
#define GB_WORKER_CALLS_CALL_H

#include "worker/common/metrics.h"
#include "worker/common/principal.h"
#include "worker/common/quotas.h"
#include "worker/runs/run.h"
#include "worker/worker.h"

/* Takes a command's output as it comes. Both functions run on the thread of the call. */
typedef struct gb_output_sink {
    void *context;
    void (*start)(void *context); /* the arguments were good, and the command is about to start */
    bool (*write)(void *context, gb_stream stream, const void *data, size_t size);
} gb_output_sink;

/* What it points at must outlive the call. */
typedef struct gb_caller {
    const gb_principal *principal;
    const char *run_id;
    uint64_t lease_epoch;       /* 0 for whichever is current */
    gb_cancel *cancel;          /* required; the worker fires it too, to end the call */
    const gb_output_sink *sink; /* may be NULL */
    json_t *details; /* an object, in which a failing call may put fields for its error */
    const char *script_call_id;       /* of the script that calls over the bridge, else NULL */
    const char *idempotency_key;      /* as it was sent, or NULL; see common/idempotency.h */
    struct gb_attachment *attachment; /* or NULL; see processes.h */
    json_t *pictures; /* an array for gb_pictures_add, if the front can show any; else NULL */
    /* For what a call starts in a run with root, where its arguments name none. Either may be NULL.
     */
    const char *user, *directory;
} gb_caller;

/* What the calls of one lease do one at a time. A call may hold several. The numbers are stored. */
typedef enum gb_turn {
    GB_TURN_COMMAND = 1, /* the keeper gives it; holding it only says whom an interrupt is for */
    GB_TURN_PROVISION = 2,
    GB_TURN_EDIT = 4,
    GB_TURN_REPLAY = 8, /* of a stopped script's records */
    GB_TURN_ENTRY = 16, /* into the keeper's queue, for commands that came before their sandbox */
} gb_turn;

typedef struct gb_run_call {
    gb_worker *worker;
    gb_caller caller;
    char id[GB_ID_SIZE];
    const char *tool;
    gb_run run;
    int64_t started_ms;
    bool provisioned;         /* this call made the sandbox */
    bool uses_workspace;      /* it has opened the workspace */
    bool hold_ran_out;        /* its script waited for an approval in vain */
    int exit_code;            /* for the audit trail; -1 unless a command exited */
    gb_kill_reason killed_by; /* likewise */
    const json_t *result;     /* likewise, once a tool has given one */
    gb_slot reading;          /* see gb_run_call_take_read_slot */
    /* Why the worker fired the token, if it did. */
    _Atomic gb_kill_reason cancelled_as;

    /* The rest belongs to calls/, under the list's lock. */
    struct gb_run_call *next;
    uint64_t admitted_epoch;
    uint64_t ended_epoch; /* the run's latest lease that ended before the call was admitted */
    gb_kill_reason ended_as;
    unsigned turns, awaited_turn;
} gb_run_call;

/* Reads the run again, and fails unless the call's lease still holds. */
bool gb_run_call_refresh(gb_run_call *call, gb_error *err);

/* Waits until the call may read a file or an artifact into memory. It may then until it ends. */
bool gb_run_call_take_read_slot(gb_run_call *call, gb_error *err);

/* False once the caller has hung up or withdrawn the call, so that no result will reach it. */
bool gb_run_call_is_awaited(const gb_run_call *call);

/* Fails, with the cause, once the call has been cancelled. */
bool gb_run_call_check(gb_run_call *call, gb_error *err);

/* For a call that has failed. If it lost contact with its sandbox because its lease ended, says
 * that instead, since trying again would not help. Always false. */
bool gb_run_call_explain(gb_run_call *call, gb_error *err);

#endif
