/* The sweep. Each step is conditional on the row as it is then, or harmless when repeated, so
 * workers need not agree on who sweeps. */
#include "artifacts/catalog/ledger.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"

#define BATCH 100

/* The time that failures may take. So objects that cannot be deleted do not hold up the rest, and a
 * store that is down is not asked about each of them. */
#define WASTED_MS_MAX 10000

static bool retire_due(gb_artifacts *artifacts, gb_error *err)
{
    int64_t now = gb_wall_ms();
    for (size_t count = BATCH; count == BATCH && !*artifacts->policy.stopping;) {
        GB_AUTO(gb_rows) *rows = NULL;
        if (!gb_db_run(artifacts->db,
                       "SELECT tenant_id, artifact_id, state = 'stored' FROM artifacts"
                       " WHERE expires_at <= $1 AND state <> 'deleting' LIMIT $2",
                       GB_VALUES(GB_SQL_NUMBER(now), GB_SQL_NUMBER(BATCH)), &rows, err))
            return false;
        count = gb_rows_count(rows);
        for (size_t row = 0; row < count; row++) {
            gb_retirement retirement = {
                gb_rows_text(rows, row, 0), gb_rows_text(rows, row, 1),
                gb_rows_number(rows, row, 2) ? GB_DELETED_EXPIRED : GB_DELETED_ABANDONED, now};
            if (!gb_ledger_retire(artifacts, &retirement, err))
                return false;
        }
    }
    return true;
}

static bool purge_retired(gb_artifacts *artifacts, gb_error *err)
{
    char after[GB_ID_SIZE] = "";
    bool clean = true;
    int64_t wasted_ms = 0;
    for (size_t count = BATCH; count == BATCH;) {
        GB_AUTO(gb_rows) *rows = NULL;
        if (!gb_db_run(artifacts->db,
                       "SELECT tenant_id, artifact_id FROM artifacts WHERE state = 'deleting'"
                       " AND artifact_id > $1 ORDER BY artifact_id LIMIT $2",
                       GB_VALUES(GB_SQL_TEXT(after), GB_SQL_NUMBER(BATCH)), &rows, err))
            return false;
        count = gb_rows_count(rows);
        for (size_t row = 0; row < count; row++) {
            if (*artifacts->policy.stopping || wasted_ms > WASTED_MS_MAX)
                return clean;
            GB_SET_STRING(after, gb_rows_text(rows, row, 1));
            int64_t started_ms = gb_now_ms();
            if (!gb_ledger_purge(artifacts, gb_rows_text(rows, row, 0), after, err)) {
                clean = false;
                wasted_ms += gb_now_ms() - started_ms;
            }
        }
    }
    return clean;
}

bool gb_artifacts_sweep(gb_artifacts *artifacts, gb_error *err)
{
    return retire_due(artifacts, err) && purge_retired(artifacts, err);
}

/* A row is made before its object, so an object that has none is nobody's work in progress. */
static bool delete_if_orphan(void *context, const char *tenant_id, const char *artifact_id,
                             gb_error *err)
{
    gb_artifacts *artifacts = context;
    if (*artifacts->policy.stopping)
        return GB_FAIL(err, GB_STORE_UNAVAILABLE, "the worker is stopping");
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(artifacts->db, "SELECT 1 FROM artifacts WHERE artifact_id = $1",
                   GB_VALUES(GB_SQL_TEXT(artifact_id)), &rows, err))
        return false;
    if (gb_rows_count(rows) > 0)
        return true;
    bool freed;
    if (!gb_artifact_store_erase(artifacts->store, tenant_id, artifact_id, &freed, err))
        return false;
    artifacts->deleted_count[GB_DELETED_ORPHANED] += freed;
    GB_LOG(GB_INFO, freed ? "artifact.orphan_deleted" : "artifact.orphan_kept",
           GB_TEXT("tenant", tenant_id), GB_TEXT("artifact", artifact_id));
    return true;
}

bool gb_artifacts_sweep_orphans(gb_artifacts *artifacts, gb_error *err)
{
    size_t catalogs = 0;
    if (!gb_artifact_store_enrol(artifacts->store, artifacts->catalog_id, &catalogs, err))
        return false;
    if (catalogs != 1)
        return GB_FAIL(err, GB_CONFIGURATION,
                       "another database has used this artifact store, so objects without a row "
                       "are kept: if they are of no use, delete every entry of .catalogs in the "
                       "store but %s",
                       artifacts->catalog_id);
    gb_artifact_scan scan = {delete_if_orphan, .context = artifacts};
    return gb_artifact_store_scan(artifacts->store, &scan, err) || *artifacts->policy.stopping;
}
