/* Who did what to a run. A token's id is empty in auth_mode dev, and nothing is stored then. */
#ifndef GB_WORKER_RUNS_HISTORY_H
#define GB_WORKER_RUNS_HISTORY_H

#include "worker/runs/run.h"

/* Call it before the run is cancelled, so that none ends without its record. */
bool gb_run_note_canceller(gb_db *db, const gb_run *run, const char *token_id, gb_error *err);

/* For the classes of egress that a run is approved for from its start. */
bool gb_run_note_approver(gb_db *db, const gb_run *run, const char *token_id, gb_error *err);

typedef struct gb_run_history {
    int64_t state_changed_at_ms;
    unsigned approved; /* gb_grant bits */
    char cancelled_by[GB_ID_SIZE], approved_by[GB_ID_SIZE];
} gb_run_history;

bool gb_run_read_history(gb_db *db, const gb_run *run, gb_run_history *history, gb_error *err);

#endif
