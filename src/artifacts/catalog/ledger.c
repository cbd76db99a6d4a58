#include "artifacts/catalog/ledger.h"

#include "base/error.h"

#include <inttypes.h>

bool gb_ledger_transact(gb_artifacts *artifacts, const char *tenant_id, gb_durability durability,
                        bool (*work)(gb_db *tx, void *context, gb_error *err), void *context,
                        gb_error *err)
{
    GB_DB_FOR(tenant_id);
    GB_AUTO_FREE char *lock = gb_format("artifacts/%s", tenant_id);
    return gb_db_transact(artifacts->db, lock, durability, work, context, err);
}

bool gb_ledger_charge(const gb_artifacts *artifacts, gb_db *tx, const char *tenant_id,
                      uint64_t bytes, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(tx,
                   "INSERT INTO artifact_usage VALUES ($1, $2) ON CONFLICT (tenant_id)"
                   " DO UPDATE SET bytes = artifact_usage.bytes + $2 RETURNING bytes",
                   GB_VALUES(GB_SQL_TEXT(tenant_id), GB_SQL_NUMBER(bytes)), &rows, err))
        return false;
    uint64_t total = (uint64_t)gb_rows_number(rows, 0, 0);
    const gb_artifact_policy *policy = &artifacts->policy;
    uint64_t cap = policy->tenant_bytes_of ? policy->tenant_bytes_of(policy->context, tenant_id)
                                           : policy->tenant_bytes;
    return total <= cap ||
           GB_FAIL(err, GB_QUOTA_EXCEEDED,
                   "this would bring the tenant's artifacts to %" PRIu64 " bytes, and the cap is "
                   "%" PRIu64
                   " (artifacts.tenant_bytes, or its own artifact_bytes): delete some first",
                   total, cap);
}

typedef struct retiring {
    const gb_retirement *what;
    gb_rows *rows; /* the size of the row that was retired, if any */
} retiring;

static bool retire(gb_db *tx, void *context, gb_error *err)
{
    retiring *job = context;
    const gb_retirement *what = job->what;
    const char *state = what->cause == GB_DELETED_ABANDONED ? "writing" : "stored";
    return gb_db_run(tx,
                     "UPDATE artifacts SET state = 'deleting', expires_at = NULL"
                     " WHERE artifact_id = $1 AND state = $2 AND ($3 = 0 OR expires_at <= $3)"
                     " RETURNING size_bytes",
                     GB_VALUES(GB_SQL_TEXT(what->artifact_id), GB_SQL_TEXT(state),
                               GB_SQL_NUMBER(what->due_by)),
                     &job->rows, err) &&
           gb_db_run(tx, "UPDATE artifact_usage SET bytes = bytes - $2 WHERE tenant_id = $1",
                     GB_VALUES(GB_SQL_TEXT(what->tenant_id),
                               GB_SQL_NUMBER(gb_rows_number(job->rows, 0, 0))),
                     NULL, err);
}

/* A stored row is retired durably, or a loss of power could bring it back without its object. */
bool gb_ledger_retire(gb_artifacts *artifacts, const gb_retirement *retirement, gb_error *err)
{
    gb_deletion_cause cause = retirement->cause;
    retiring job = {retirement, NULL};
    bool done = gb_ledger_transact(artifacts, retirement->tenant_id,
                                   cause == GB_DELETED_ABANDONED ? GB_DB_ORDINARY : GB_DB_SYNCED,
                                   retire, &job, err);
    if (done) {
        artifacts->deleted_count[cause] += gb_rows_count(job.rows);
        artifacts->deleted_bytes[cause] += (uint64_t)gb_rows_number(job.rows, 0, 0);
    }
    gb_rows_free(job.rows);
    return done;
}

bool gb_ledger_purge(gb_artifacts *artifacts, const char *tenant_id, const char *artifact_id,
                     gb_error *err)
{
    return gb_artifact_store_delete(artifacts->store, tenant_id, artifact_id, err) &&
           gb_db_run(artifacts->db,
                     "DELETE FROM artifacts WHERE artifact_id = $1 AND state = 'deleting'",
                     GB_VALUES(GB_SQL_TEXT(artifact_id)), NULL, err);
}

gb_deletions gb_artifacts_deletions(gb_artifacts *artifacts, gb_deletion_cause cause)
{
    static const char *const names[GB_DELETION_CAUSES] = {
        [GB_DELETED_ON_REQUEST] = "requested",
        [GB_DELETED_EXPIRED] = "expired",
        [GB_DELETED_ABANDONED] = "abandoned",
        [GB_DELETED_ORPHANED] = "orphaned",
    };
    return (gb_deletions){names[cause], artifacts->deleted_count[cause],
                          artifacts->deleted_bytes[cause]};
}

bool gb_artifacts_usage(gb_artifacts *artifacts, gb_rows **rows, gb_error *err)
{
    return gb_db_run(artifacts->db, "SELECT tenant_id, bytes FROM artifact_usage ORDER BY 1", NULL,
                     rows, err);
}
