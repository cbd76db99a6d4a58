/* The outcomes of a script's calls, for its next execution. They are stored only when the script
 * is stopped to wait for an approval, and are forgotten once it has got past that call. */
#ifndef GB_WORKER_FRONTS_BRIDGE_REPLAY_H
#define GB_WORKER_FRONTS_BRIDGE_REPLAY_H

#include "worker/calls/call.h"

/* A call that has an effect. */
typedef struct gb_record {
    char call_sha256[GB_SHA256_SIZE]; /* of the tool and its arguments */
    char *reply;                      /* NULL until the call has been answered */
    char approval_id[GB_ID_SIZE];     /* that it was left waiting for, or empty */
    bool taken;                       /* by this execution */
} gb_record;

/* Start it with `call` and `script_sha256`, and all else zero. */
typedef struct gb_replay {
    gb_run_call *call;
    char script_sha256[GB_SHA256_SIZE];
    gb_record *records; /* in the order of the calls */
    size_t count, reply_bytes;
    bool loaded;
    bool stored;    /* an earlier execution left records */
    bool caught_up; /* the call that stopped it has now been answered */
} gb_replay;

/* GB_POLICY_DENIED unless this script was stopped for that approval. Needs the command's turn. */
bool gb_replay_check_approval(gb_replay *replay, const char *approval_id, gb_error *err);

/* Gives the first record of the same call that this execution has not taken, or else a new one. It
 * is good until the next is taken. Needs the run's turn to run a command. */
bool gb_replay_take(gb_replay *replay, const char *tool, const json_t *arguments,
                    gb_record **record, gb_error *err);
void gb_replay_answer(gb_replay *replay, gb_record *record, const char *reply);

bool gb_replay_store(gb_replay *replay, gb_error *err);
bool gb_replay_forget(const gb_replay *replay, gb_error *err);
void gb_replay_release(gb_replay *replay);

#endif
