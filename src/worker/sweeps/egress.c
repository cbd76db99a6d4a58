#include "base/clock.h"
#include "worker/common/batches.h"
#include "worker/common/times.h"
#include "worker/egress/journal.h"
#include "worker/sweep.h"

static bool run(gb_worker *worker, gb_error *err)
{
    int64_t kept_ms = (int64_t)worker->config->worker.audit_retention_days * GB_DAY_MS;
    int64_t cutoff_ms = gb_wall_ms() - kept_ms;
    char cutoff_id[GB_ID_SIZE];
    gb_journal_id_at(cutoff_ms, cutoff_id);
    /* An approval expires by the time alone. Storing that keeps it out of the pending ones' index.
     */
    return gb_delete_in_batches(
               worker->db,
               "UPDATE approvals SET state = 'expired' WHERE approval_id IN (SELECT approval_id "
               "FROM approvals WHERE state IN ('pending', 'approved') AND expires_at < $1" GB_BATCH
               ") AND state NOT IN ('denied', 'used') RETURNING grants",
               GB_SQL_NUMBER(gb_wall_ms()), &worker->self.stopping, err) &&
           gb_delete_in_batches(
               worker->db,
               "DELETE FROM egress_decisions WHERE decision_id IN (SELECT decision_id FROM "
               "egress_decisions WHERE decision_id < $1" GB_BATCH ") RETURNING port",
               GB_SQL_TEXT(cutoff_id), &worker->self.stopping, err) &&
           gb_delete_in_batches(
               worker->db,
               "DELETE FROM approvals WHERE approval_id IN (SELECT approval_id FROM "
               "approvals WHERE state IN ('denied', 'used', 'expired') AND expires_at < $1" GB_BATCH
               ") RETURNING grants",
               GB_SQL_NUMBER(cutoff_ms), &worker->self.stopping, err);
}

const gb_sweep gb_sweep_egress = {"egress", 600 * 1000, run, GB_EVERYWHERE};
