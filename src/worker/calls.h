/* A call on a run, from its admission to its entry in the audit trail. While one is in flight the
 * run's lease is kept, and the end of the lease cancels it. Nothing here knows of HTTP. */
#ifndef GB_WORKER_CALLS_H
#define GB_WORKER_CALLS_H

#include "worker/metrics.h"
#include "worker/principal.h"
#include "worker/runs.h"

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
    const char *script_call_id; /* of the script that calls over the bridge, else NULL */
} gb_caller;

/* What the calls of one lease do one at a time. A call may hold several. */
typedef enum gb_turn {
    GB_TURN_COMMAND = 1,
    GB_TURN_PROVISION = 2,
    GB_TURN_EDIT = 4,
} gb_turn;

typedef struct gb_run_call {
    gb_worker *worker;
    gb_caller caller;
    char id[GB_ID_SIZE];
    const char *tool;
    gb_run run;
    int64_t started_ms;
    bool provisioned;         /* this call made the sandbox */
    bool hold_ran_out;        /* its script waited for an approval in vain */
    int exit_code;            /* for the audit trail; -1 unless a command exited */
    gb_kill_reason killed_by; /* likewise */
    /* Why the worker fired the token, if it did. */
    _Atomic gb_kill_reason cancelled_as;

    /* The rest belongs to calls/, under the list's lock. */
    struct gb_run_call *next;
    uint64_t admitted_epoch;
    unsigned turns;
    int stdin_fd;
} gb_run_call;

typedef struct gb_calls gb_calls;

extern const gb_metric gb_metric_kills;

gb_calls *gb_calls_new(void);
void gb_calls_free(gb_calls *calls);

/* Admits a call on an active run of the caller's own tenant, and records it with `audited`, the
 * arguments to keep. `tool` is a constant. The caller has checked the scope. */
bool gb_run_call_begin(gb_worker *worker, const gb_caller *caller, const char *tool,
                       const json_t *audited, gb_run_call **call, gb_error *err);

/* Records the outcome, which is GB_OK or a failure's status, and frees the call. */
void gb_run_call_end(gb_run_call *call, gb_status outcome);

/* Reads the run again, and fails unless the call's lease still holds. */
bool gb_run_call_refresh(gb_run_call *call, gb_error *err);

/* Fails, with the cause, once the call has been cancelled. */
bool gb_run_call_check(gb_run_call *call, gb_error *err);

/* For a call that has failed. If it lost contact with its sandbox because its lease ended, says
 * that instead, since trying again would not help. Always false. */
bool gb_run_call_explain(gb_run_call *call, gb_error *err);

/* Waits for a turn, unless the call has it. It is held until it is given back or the call ends. */
bool gb_run_call_take_turn(gb_run_call *call, gb_turn turn, gb_error *err);
void gb_run_call_give_turn(gb_run_call *call, gb_turn turn);

/* A call hands over the writing end of its command's input, and another request takes it, once,
 * with the id of the call. Taking gives -1 if no command of the lease waits for input. */
void gb_run_call_offer_stdin(gb_run_call *call, int fd);
int gb_calls_take_stdin(gb_calls *calls, const gb_run *run, char call_id[GB_ID_SIZE]);

/* The same for the call itself, which may ask first. */
bool gb_run_call_awaits_stdin(const gb_run_call *call);
int gb_run_call_take_stdin(gb_run_call *call);

/* Gives that end back and cancels the call, whose command thus never sees the end of its input. */
void gb_calls_abandon_stdin(gb_calls *calls, const char *call_id, int fd);

/* Cancel one call, the run's running command, every call of its ended lease, and every call. */
void gb_calls_cancel_one(gb_calls *calls, const char *call_id);
void gb_calls_interrupt(gb_calls *calls, const gb_run *run);
void gb_calls_cancel_lease(gb_calls *calls, const gb_run *run);
void gb_calls_cancel_all(gb_calls *calls, gb_kill_reason reason);

/* Cancels the calls that were admitted under a lease which `run`, as once read, shows has ended. */
void gb_calls_cancel_outdated(gb_calls *calls, const gb_run *run);

/* The calls in flight, and their runs. `call_ids` may be NULL. */
void gb_calls_list(gb_calls *calls, gb_strings *run_ids, gb_strings *call_ids);
size_t gb_calls_count(gb_calls *calls);
bool gb_calls_contain(gb_calls *calls, const char *call_id);

#endif
