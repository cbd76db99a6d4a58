/* Taking an artifact in: a hidden row that reserves its bytes, then the object, made durable, and
 * last the synced commit that shows the row. A crash at any point leaves only work for the sweep.
 */
#include "artifacts/catalog/ledger.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "db/usage.h"

/* Of one tenant. Empty ones cost it no bytes, but each has a row and an object. */
#define ARTIFACTS_MAX 10000000

/* A writer that has not touched its row for this long counts as dead. */
#define LAPSE_MS (10 * 60 * 1000)
#define RENEWAL_MS (60 * 1000)

/* A stream of unknown size is charged in arrears, exactly, each time this much has come. */
#define CHARGE_STEP ((uint64_t)4 << 20)

struct gb_intake {
    gb_artifacts *artifacts;
    gb_artifact artifact;
    gb_artifact_upload *upload;
    uint64_t received, reserved;
    int64_t renewed_at_ms;
    gb_artifact_ref earlier; /* the export that this one turned out to repeat, if any */
    bool has_object;
    bool has_row; /* that is still to be shown or retired */
};

static void describe(const gb_artifact_metadata *metadata, gb_artifact *artifact)
{
    *artifact = (gb_artifact){.ref.size_bytes = metadata->size_bytes,
                              .origin = metadata->origin,
                              .trust = metadata->trust};
    GB_SET_STRING(artifact->ref.sha256, metadata->sha256 ? metadata->sha256 : "");
    GB_SET_STRING(artifact->ref.media_type,
                  metadata->media_type ? metadata->media_type : GB_DEFAULT_MEDIA_TYPE);
    GB_SET_STRING(artifact->tenant_id, metadata->tenant_id);
    GB_SET_STRING(artifact->run_id, metadata->run_id ? metadata->run_id : "");
    GB_SET_STRING(artifact->filename, metadata->filename);
}

/* Fills `earlier` if the run has already exported the same thing, with no more trust. */
static bool find_repeat(gb_db *db, const gb_artifact *artifact, gb_artifact_ref *earlier,
                        gb_error *err)
{
    if (!gb_origin_is_export(artifact->origin) || !*artifact->ref.sha256)
        return true;
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "SELECT artifact_id, size_bytes FROM artifacts WHERE " GB_IS_LIVE
                   " AND run_id = $2 AND tenant_id = $3 AND origin = $4 AND sha256 = $5"
                   " AND filename = $6 AND media_type = $7 AND trust <= $8",
                   GB_VALUES(GB_SQL_NUMBER(gb_wall_ms()), GB_SQL_TEXT(artifact->run_id),
                             GB_SQL_TEXT(artifact->tenant_id),
                             GB_SQL_TEXT(gb_artifact_origin_name(artifact->origin)),
                             GB_SQL_TEXT(artifact->ref.sha256), GB_SQL_TEXT(artifact->filename),
                             GB_SQL_TEXT(artifact->ref.media_type), GB_SQL_NUMBER(artifact->trust)),
                   &rows, err))
        return false;
    if (gb_rows_count(rows) > 0) {
        *earlier = artifact->ref;
        GB_SET_STRING(earlier->artifact_id, gb_rows_text(rows, 0, 0));
        earlier->size_bytes = (uint64_t)gb_rows_number(rows, 0, 1);
    }
    return true;
}

static bool check_count(gb_db *tx, const char *tenant_id, gb_error *err)
{
    uint64_t count;
    return gb_tenant_usage(tx, tenant_id, GB_TENANT_ARTIFACTS, &count, err) &&
           (count < ARTIFACTS_MAX ||
            GB_FAIL(err, GB_QUOTA_EXCEEDED,
                    "the tenant has %d artifacts, which is the most: delete some first",
                    ARTIFACTS_MAX));
}

static bool insert_row(gb_db *tx, void *context, gb_error *err)
{
    const gb_intake *intake = context;
    const gb_artifact *artifact = &intake->artifact;
    int64_t now = intake->renewed_at_ms;
    return check_count(tx, artifact->tenant_id, err) &&
           gb_ledger_charge(intake->artifacts, tx, artifact->tenant_id, intake->reserved, err) &&
           gb_db_run(
               tx,
               "INSERT INTO artifacts (artifact_id, tenant_id, run_id, state, origin, filename,"
               " media_type, trust, size_bytes, created_at, expires_at)"
               " VALUES ($1, $2, NULLIF($3, ''), 'writing', $4, $5, $6, $7, $8, $9, $10)",
               GB_VALUES(GB_SQL_TEXT(artifact->ref.artifact_id), GB_SQL_TEXT(artifact->tenant_id),
                         GB_SQL_TEXT(artifact->run_id),
                         GB_SQL_TEXT(gb_artifact_origin_name(artifact->origin)),
                         GB_SQL_TEXT(artifact->filename), GB_SQL_TEXT(artifact->ref.media_type),
                         GB_SQL_NUMBER(artifact->trust), GB_SQL_NUMBER(intake->reserved),
                         GB_SQL_NUMBER(now), GB_SQL_NUMBER(now + LAPSE_MS)),
               NULL, err);
}

/* With the first object, so that no other catalogue takes it for an orphan. One thread does it for
 * all, since stores are slow to settle many writes to one key. */
static bool enrol_once(gb_artifacts *artifacts, gb_error *err)
{
    size_t catalogs = 0;
    if (atomic_exchange(&artifacts->enrolled, true) ||
        gb_artifact_store_enrol(artifacts->store, artifacts->catalog_id, &catalogs, err))
        return true;
    artifacts->enrolled = false;
    return false;
}

bool gb_intake_open(gb_artifacts *artifacts, const gb_artifact_metadata *metadata,
                    gb_intake **intake, gb_error *err)
{
    if (!gb_artifact_metadata_check(metadata, err) ||
        !gb_artifact_size_check(artifacts->store, metadata->size_bytes, err) ||
        !enrol_once(artifacts, err))
        return false;
    GB_AUTO(gb_intake) *made = gb_alloc(sizeof *made);
    made->artifacts = artifacts;
    made->reserved = metadata->size_bytes;
    made->renewed_at_ms = gb_wall_ms();
    describe(metadata, &made->artifact);
    char *id = made->artifact.ref.artifact_id;
    gb_new_id(id);
    made->has_row =
        gb_ledger_transact(artifacts, metadata->tenant_id, GB_DB_ORDINARY, insert_row, made, err);
    if (!made->has_row ||
        !gb_artifact_upload_open(artifacts->store, id, metadata, &made->upload, err))
        return false;
    *intake = GB_TAKE(made);
    return true;
}

/* Charges what has come beyond the reservation, and shows that the writer lives. */
static bool renew_row(gb_db *tx, void *context, gb_error *err)
{
    const gb_intake *intake = context;
    uint64_t size = GB_MAX(intake->received, intake->reserved);
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(tx,
                   "UPDATE artifacts SET size_bytes = $2, expires_at = $3"
                   " WHERE artifact_id = $1 AND state = 'writing' RETURNING 1",
                   GB_VALUES(GB_SQL_TEXT(intake->artifact.ref.artifact_id), GB_SQL_NUMBER(size),
                             GB_SQL_NUMBER(gb_wall_ms() + LAPSE_MS)),
                   &rows, err))
        return false;
    if (gb_rows_count(rows) == 0)
        return GB_FAIL(err, GB_STORE_UNAVAILABLE,
                       "the transfer stalled for so long that it was given up: send it again");
    return gb_ledger_charge(intake->artifacts, tx, intake->artifact.tenant_id,
                            size - intake->reserved, err);
}

bool gb_intake_write(gb_intake *intake, const void *data, size_t size, gb_error *err)
{
    if (!gb_artifact_upload_write(intake->upload, data, size, err))
        return false;
    intake->received += size;
    int64_t now = gb_wall_ms();
    if (intake->received < intake->reserved + CHARGE_STEP &&
        now < intake->renewed_at_ms + RENEWAL_MS)
        return true;
    if (!gb_ledger_transact(intake->artifacts, intake->artifact.tenant_id, GB_DB_ORDINARY,
                            renew_row, intake, err))
        return false;
    intake->reserved = GB_MAX(intake->received, intake->reserved);
    intake->renewed_at_ms = now;
    return true;
}

static gb_value expiry(const gb_artifact_policy *policy, const gb_artifact *artifact, int64_t now)
{
    if (artifact->origin == GB_ORIGIN_UPLOAD)
        return *artifact->run_id ? GB_SQL_NULL : GB_SQL_NUMBER(now + policy->unclaimed_ms);
    if (artifact->origin == GB_ORIGIN_KNOWLEDGE_SOURCE)
        return GB_SQL_NULL;
    return GB_SQL_NUMBER(now + policy->retention_ms);
}

static bool show_row(gb_db *tx, void *context, gb_error *err)
{
    gb_intake *intake = context;
    const gb_artifact *artifact = &intake->artifact;
    if (!find_repeat(tx, artifact, &intake->earlier, err))
        return false;
    if (*intake->earlier.artifact_id)
        return true;
    int64_t now = gb_wall_ms();
    return renew_row(tx, intake, err) &&
           gb_db_run(
               tx,
               "UPDATE artifacts SET state = 'stored', sha256 = $2, block_digests = $3,"
               " created_at = $4, expires_at = $5 WHERE artifact_id = $1",
               GB_VALUES(GB_SQL_TEXT(artifact->ref.artifact_id), GB_SQL_TEXT(artifact->ref.sha256),
                         GB_SQL_TEXT(gb_artifact_upload_blocks(intake->upload)), GB_SQL_NUMBER(now),
                         expiry(&intake->artifacts->policy, artifact, now)),
               NULL, err);
}

bool gb_intake_commit(gb_intake *intake, gb_artifact_ref *ref, gb_error *err)
{
    intake->has_object = gb_artifact_upload_commit(intake->upload, &intake->artifact.ref, err);
    if (!intake->has_object || !gb_ledger_transact(intake->artifacts, intake->artifact.tenant_id,
                                                   GB_DB_SYNCED, show_row, intake, err))
        return false;
    bool is_repeat = *intake->earlier.artifact_id;
    *ref = is_repeat ? intake->earlier : intake->artifact.ref;
    intake->has_row = is_repeat;
    return true;
}

/* Only the row can say whether a commit that failed took effect. An object that is whole goes at
 * once, since it no longer counts against the cap. What fails here is left to the sweep. */
static void abandon(const gb_intake *intake)
{
    const char *tenant_id = intake->artifact.tenant_id, *id = intake->artifact.ref.artifact_id;
    gb_retirement retirement = {tenant_id, id, .cause = GB_DELETED_ABANDONED};
    GB_AUTO(gb_rows) *rows = NULL;
    gb_error ignored;
    if (gb_ledger_retire(intake->artifacts, &retirement, &ignored) && intake->has_object &&
        gb_db_run(intake->artifacts->db,
                  "SELECT 1 FROM artifacts WHERE artifact_id = $1 AND state = 'stored'",
                  GB_VALUES(GB_SQL_TEXT(id)), &rows, &ignored) &&
        gb_rows_count(rows) == 0)
        gb_ledger_purge(intake->artifacts, tenant_id, id, &ignored);
}

void gb_intake_free(gb_intake *intake)
{
    if (!intake)
        return;
    gb_artifact_upload_free(intake->upload);
    if (intake->has_row)
        abandon(intake);
    free(intake);
}

static bool write_intake(void *intake, const void *data, size_t size, gb_error *err)
{
    return gb_intake_write(intake, data, size, err);
}

static bool put(void *target, const gb_artifact_source *source,
                const gb_artifact_metadata *metadata, gb_artifact_ref *ref, gb_error *err)
{
    gb_artifacts *artifacts = target;
    gb_artifact artifact;
    gb_artifact_ref earlier = {0};
    describe(metadata, &artifact);
    if (!find_repeat(artifacts->db, &artifact, &earlier, err))
        return false;
    if (*earlier.artifact_id) {
        *ref = earlier;
        return true;
    }
    GB_AUTO(gb_intake) *intake = NULL;
    return gb_intake_open(artifacts, metadata, &intake, err) &&
           gb_artifact_pump(source, write_intake, intake, err) &&
           gb_intake_commit(intake, ref, err);
}

gb_artifact_writer *gb_artifacts_writer(gb_artifacts *artifacts, const char *tenant_id,
                                        const char *run_id, gb_artifact_origin origin)
{
    return gb_artifact_writer_new(put, artifacts, tenant_id, run_id, origin);
}
