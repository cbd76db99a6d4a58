/* Where each run's sandbox is, and in what state, as the run's row records it. A sandbox that is
 * reserved or live has a place under its tenant's cap. */
#ifndef GB_WORKER_RUNS_PLACEMENTS_H
#define GB_WORKER_RUNS_PLACEMENTS_H

#include "worker/runs/run.h"

typedef enum gb_sandbox_state {
    GB_SANDBOX_NONE,
    GB_SANDBOX_RESERVED, /* a call is making one, perhaps to replace the one that the run names */
    GB_SANDBOX_LIVE,
    GB_SANDBOX_ENDED, /* expired or lost; the run keeps the handle, so that a call reports that */
    GB_SANDBOX_ABANDONED, /* the run has given it up, even if its executor still has it */
} gb_sandbox_state;

gb_sandbox_state gb_run_sandbox_state(const gb_run *run);

/* Its lease has ended, and its sandbox lives on until it has been saved. */
bool gb_run_awaits_saving(const gb_run *run);

/* The tenant's sandboxes that are reserved or live. */
bool gb_placements_count(gb_db *db, const char *tenant_id, uint64_t *count, gb_error *err);

/* Reserves a place for `duration_ms`, unless the tenant has `cap` of them without this run's. */
bool gb_placement_reserve(gb_db *db, const gb_run *run, uint64_t cap, int64_t duration_ms,
                          gb_error *err);

/* Ends a reservation that came to nothing. With `keep`, the sandbox is as it was `before`. */
bool gb_placement_restore(gb_db *db, const gb_run *before, bool keep, gb_error *err);

/* What is known of a sandbox that started from a snapshot, or that replaces one which was kept. */
typedef struct gb_restoration {
    bool continues;   /* it holds what the run had kept, so it is not reported as fresh */
    const char *note; /* for the next result, or NULL */
    const char *mark; /* or NULL */
} gb_restoration;

/* Records a new sandbox, with its egress `lists`. It changes nothing if the lease has ended, the
 * executor is drained, or the run has got another sandbox since it was read. */
bool gb_placement_record(gb_db *db, const gb_run *run, const char *executor,
                         const gb_handle *handle, const char *lists, gb_restoration restored,
                         gb_error *err);

/* Ends a reservation, and has the run's first sandbox start from a snapshot. */
bool gb_placement_start_from(gb_db *db, const gb_run *run, const char *snapshot_id, gb_error *err);

bool gb_placement_abandon(gb_db *db, const gb_run *run, gb_error *err);
bool gb_placement_clear(gb_db *db, const gb_run *run, gb_error *err);

/* Notes that a caller is being told of a replaced sandbox, or of the first after a resume.
 * False if another has been told. */
bool gb_placement_claim_loss(gb_db *db, const gb_run *run);

/* The note of its restoration, for free(), or NULL if another caller has been given it. */
char *gb_placement_claim_note(gb_db *db, const gb_run *run);

/* The runs that are active or await saving, and name a sandbox: on one executor, or last served by
 * one worker. */
bool gb_placements_on_executor(gb_db *db, const char *address, gb_run_list *runs, gb_error *err);
bool gb_placements_of_worker(gb_db *db, const char *worker_id, gb_run_list *runs, gb_error *err);

/* An object that gives, for each executor's address, the ids of the runs with a place there. */
bool gb_placements_by_executor(gb_db *db, json_t **run_ids, gb_error *err);

/* Adds the address of each remote executor that an active run names. */
bool gb_placements_executors(gb_db *db, gb_strings *addresses, gb_error *err);

/* Ends the live sandboxes that their executor's `status` lacks, as all do when it restarts.
 * `placed` must have been read before the executor was asked. */
bool gb_placements_note_losses(gb_db *db, const gb_run_list *placed, const json_t *status,
                               gb_error *err);

#endif
