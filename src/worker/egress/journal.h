/* The record of egress decisions: each is logged, counted, and stored with the call that caused it.
 * Its text may come from a sandbox, but is printable ASCII by the time it gets here. */
#ifndef GB_WORKER_EGRESS_JOURNAL_H
#define GB_WORKER_EGRESS_JOURNAL_H

#include "egress/traffic.h"
#include "worker/calls/call.h"
#include "worker/common/page.h"

/* One call's part of it. Start it with `call`, and all else zero. */
typedef struct gb_journal {
    gb_run_call *call;
    unsigned count;
    json_t *refused; /* each different refusal once, and at most 100; or NULL */
} gb_journal;

#define GB_AUTO_JOURNAL GB_CLEANUP(gb_journal_release) gb_journal

extern const gb_metric gb_metric_egress_refusals;
extern const gb_field gb_refusal_field, gb_decision_field;

/* The call that a decision is stored with, which may be over if it started a process. */
typedef struct gb_decision_origin {
    const char *tenant_id, *run_id, *call_id, *tool;
} gb_decision_origin;

/* What the record holds beside a decision. Only a request that the worker makes itself has more
 * than `traffic`. */
typedef struct gb_journal_detail {
    gb_traffic traffic;
    const char *method, *path, *credential; /* or NULL; the path's query is dropped */
    long status;                            /* or 0 */
} gb_journal_detail;

/* `place` tells apart the decisions that one call has in one millisecond. `detail` may be NULL. */
bool gb_journal_store(gb_db *db, gb_metrics *metrics, const gb_decision_origin *origin,
                      unsigned place, const gb_egress_decision *decision,
                      const gb_journal_detail *detail, gb_error *err);

/* Adds the bytes and the status to the run's decision that has the same traffic.connection. */
bool gb_journal_complete(gb_db *db, gb_metrics *metrics, const gb_decision_origin *origin,
                         const gb_journal_detail *detail, gb_error *err);

/* Both, for a call in flight. The first also remembers a refusal. The second only logs a failure,
 * since what it describes is over. */
bool gb_journal_record(gb_journal *journal, const gb_egress_decision *decision,
                       const gb_journal_detail *detail, gb_error *err);
void gb_journal_finish(gb_journal *journal, const gb_journal_detail *detail);

/* A new reference to an array of gb_refusal_field. */
json_t *gb_journal_refused(const gb_journal *journal);
void gb_journal_release(gb_journal *journal);

/* The same array, from what has been stored for a call. */
bool gb_journal_find_refused(gb_db *db, const char *run_id, const char *call_id, json_t **refused,
                             gb_error *err);

/* Starts a page of all decisions. */
gb_page gb_journal_page(void);

/* An id that sorts after those of earlier decisions, and before all others. */
void gb_journal_id_at(int64_t wall_ms, char id[GB_ID_SIZE]);

#endif
