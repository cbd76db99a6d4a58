/* Opening the catalogue, and all that is done with an artifact once it is stored. */
#include "artifacts/catalog/ledger.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/log.h"

#include <string.h>

static bool start(gb_db *tx, void *context, gb_error *err)
{
    gb_artifacts *artifacts = context;
    GB_AUTO(gb_rows) *rows = NULL;
    gb_new_id(artifacts->catalog_id);
    if (!gb_db_run(tx,
                   "INSERT INTO artifact_catalog SELECT $1"
                   " WHERE NOT EXISTS (SELECT 1 FROM artifact_catalog)",
                   GB_VALUES(GB_SQL_TEXT(artifacts->catalog_id)), NULL, err) ||
        !gb_db_run(tx, "SELECT catalog_id FROM artifact_catalog", NULL, &rows, err))
        return false;
    GB_SET_STRING(artifacts->catalog_id, gb_rows_text(rows, 0, 0));
    return !artifacts->policy.sole_worker ||
           gb_db_run(tx, "UPDATE artifacts SET expires_at = 0 WHERE state = 'writing'", NULL, NULL,
                     err);
}

bool gb_artifacts_open(gb_db *db, gb_artifact_store *store, const gb_artifact_policy *policy,
                       gb_artifacts **artifacts, gb_error *err)
{
    GB_AUTO_FREE gb_artifacts *made = gb_alloc(sizeof *made);
    made->db = db;
    made->store = store;
    made->policy = *policy;
    if (!gb_db_transact(db, "artifacts", GB_DB_SYNCED, start, made, err))
        return false;
    *artifacts = GB_TAKE(made);
    return true;
}

void gb_artifacts_free(gb_artifacts *artifacts)
{
    free(artifacts);
}

void gb_artifact_read_row(const gb_rows *rows, size_t row, gb_artifact *artifact)
{
    GB_SET_STRING(artifact->ref.artifact_id, gb_rows_text(rows, row, 0));
    GB_SET_STRING(artifact->ref.sha256, gb_rows_text(rows, row, 1));
    artifact->ref.size_bytes = (uint64_t)gb_rows_number(rows, row, 2);
    GB_SET_STRING(artifact->ref.media_type, gb_rows_text(rows, row, 3));
    GB_SET_STRING(artifact->tenant_id, gb_rows_text(rows, row, 4));
    GB_SET_STRING(artifact->run_id, gb_rows_text(rows, row, 5));
    GB_SET_STRING(artifact->filename, gb_rows_text(rows, row, 6));
    artifact->origin = gb_artifact_origin_named(gb_rows_text(rows, row, 7));
    artifact->trust = (gb_trust)gb_rows_number(rows, row, 8);
    artifact->created_at_ms = gb_rows_number(rows, row, 9);
    artifact->expires_at_ms = gb_rows_number(rows, row, 10);
}

static bool not_found(gb_error *err)
{
    return GB_FAIL(err, GB_NOT_FOUND,
                   "there is no such artifact: check the id, or it has expired or been deleted");
}

static bool find(gb_db *db, const char *tenant_id, const char *artifact_id, gb_artifact *artifact,
                 gb_error *err)
{
    if (!gb_is_id(artifact_id))
        return not_found(err);
    GB_DB_FOR(tenant_id);
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   GB_SELECT_ARTIFACTS " WHERE " GB_IS_LIVE
                                       " AND artifact_id = $2 AND ($3 IS NULL OR tenant_id = $3)",
                   GB_VALUES(GB_SQL_NUMBER(gb_wall_ms()), GB_SQL_TEXT(artifact_id),
                             GB_SQL_TEXT(tenant_id)),
                   &rows, err))
        return false;
    if (gb_rows_count(rows) == 0)
        return not_found(err);
    gb_artifact_read_row(rows, 0, artifact);
    return true;
}

bool gb_artifacts_find(gb_artifacts *artifacts, const char *tenant_id, const char *artifact_id,
                       gb_artifact *artifact, gb_error *err)
{
    return find(artifacts->db, tenant_id, artifact_id, artifact, err);
}

bool gb_artifacts_read(gb_artifacts *artifacts, const gb_artifact *artifact, uint64_t offset,
                       uint64_t length, gb_artifact_reader **reader, gb_error *err)
{
    const char *id = artifact->ref.artifact_id;
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(artifacts->db, "SELECT block_digests FROM artifacts WHERE artifact_id = $1",
                   GB_VALUES(GB_SQL_TEXT(id)), &rows, err))
        return false;
    const char *blocks = gb_rows_text(rows, 0, 0);
    if (!blocks)
        return not_found(err);
    if (gb_artifact_reader_open_range(artifacts->store, artifact->tenant_id, &artifact->ref, blocks,
                                      offset, length, reader, err))
        return true;
    gb_artifact still_there;
    if (err->status == GB_NOT_FOUND && find(artifacts->db, NULL, id, &still_there, err))
        return GB_FAIL(err, GB_ARTIFACT_INTEGRITY,
                       "the bytes of artifact %s are missing from the store: restore them from a "
                       "backup, or delete the artifact and make it again",
                       id);
    return false;
}

/* Artifacts whose expiry ends, because a run has claimed or attached them. */
typedef struct keeping {
    const char *tenant_id, *run_id;
    const char *const *artifact_ids;
    bool (*permit)(const gb_artifact *artifact, const char *run_id, gb_error *err);
} keeping;

static bool keep(gb_db *tx, void *context, gb_error *err)
{
    const keeping *job = context;
    for (const char *const *id = job->artifact_ids; *id; id++) {
        gb_artifact artifact;
        if (!find(tx, job->tenant_id, *id, &artifact, err) ||
            !job->permit(&artifact, job->run_id, err))
            return GB_WRAP(err, "%.64s", *id);
        if (!gb_db_run(tx,
                       "UPDATE artifacts SET run_id = $2, expires_at = NULL WHERE artifact_id = $1",
                       GB_VALUES(GB_SQL_TEXT(*id), GB_SQL_TEXT(job->run_id)), NULL, err))
            return false;
    }
    return true;
}

static bool permit_claim(const gb_artifact *artifact, const char *run_id, gb_error *err)
{
    if (gb_origin_is_export(artifact->origin) || artifact->origin == GB_ORIGIN_TOOL_OUTPUT)
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "only an upload can be claimed: keep an export by attaching it at finish");
    return !*artifact->run_id || strcmp(artifact->run_id, run_id) == 0 ||
           GB_FAIL(err, GB_BAD_REQUEST,
                   "run %s has claimed it already, but any run can read or import it",
                   artifact->run_id);
}

bool gb_artifacts_claim(gb_artifacts *artifacts, const char *tenant_id, const char *artifact_id,
                        const char *run_id, gb_error *err)
{
    keeping job = {tenant_id, run_id, (const char *const[]){artifact_id, NULL}, permit_claim};
    return gb_ledger_transact(artifacts, tenant_id, GB_DB_SYNCED, keep, &job, err);
}

static bool permit_attachment(const gb_artifact *artifact, const char *run_id, gb_error *err)
{
    return (gb_origin_is_export(artifact->origin) && strcmp(artifact->run_id, run_id) == 0) ||
           GB_FAIL(err, GB_BAD_REQUEST, "a run can attach only what it made with artifact.export");
}

bool gb_artifacts_attach(gb_artifacts *artifacts, const char *tenant_id, const char *run_id,
                         const char *const *artifact_ids, gb_error *err)
{
    keeping job = {tenant_id, run_id, artifact_ids, permit_attachment};
    return !*artifact_ids ||
           gb_ledger_transact(artifacts, tenant_id, GB_DB_SYNCED, keep, &job, err);
}

bool gb_artifacts_delete(gb_artifacts *artifacts, const gb_artifact *artifact, gb_error *err)
{
    const char *id = artifact->ref.artifact_id;
    gb_retirement retirement = {artifact->tenant_id, id, .cause = GB_DELETED_ON_REQUEST};
    if (!gb_ledger_retire(artifacts, &retirement, err))
        return false;
    gb_error later;
    if (!gb_ledger_purge(artifacts, artifact->tenant_id, id, &later))
        GB_LOG(GB_WARNING, "artifact.purge_deferred", GB_TEXT("artifact", id),
               GB_TEXT("message", later.message));
    return true;
}
