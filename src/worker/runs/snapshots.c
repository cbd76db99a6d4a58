#include "worker/runs/snapshots.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/lock.h"
#include "base/log.h"
#include "ports/values.h"
#include "worker/common/page.h"

#include <string.h>

#define COLUMNS                                                                                    \
    "snapshot_id, tenant_id, run_id, name, image, image_digest, limits, kept, root, memory, "      \
    "size_bytes, created_at, expires_at, request_sha256"
#define SELECT "SELECT " COLUMNS " FROM snapshots WHERE "
#define NO_OPEN_RUN_HAS(column)                                                                    \
    " AND NOT EXISTS (SELECT 1 FROM runs WHERE runs." column " = snapshots.snapshot_id AND "       \
    "runs.state IN ('active', 'suspended'))"
#define RETIRE_UNUSED                                                                              \
    "UPDATE snapshots SET state = 'deleting' WHERE (state = 'hidden' OR "                          \
    "(state = 'stored' AND kept = 1))" NO_OPEN_RUN_HAS("snapshot_id")                              \
        NO_OPEN_RUN_HAS("script_snapshot_id")

/* The order of COLUMNS. */
enum {
    SNAPSHOT_ID,
    TENANT_ID,
    RUN_ID,
    NAME,
    IMAGE,
    IMAGE_DIGEST,
    LIMITS,
    KEPT,
    ROOT,
    MEMORY,
    SIZE_BYTES,
    CREATED_AT,
    EXPIRES_AT,
    REQUEST_SHA256,
};

const gb_field gb_snapshot_fields[] = {
    {"snapshot_id", .type = GB_STRING},
    {"tenant_id", .type = GB_STRING},
    {"run_id", GB_STRING, .about = "The run that it was taken of."},
    {"name", GB_STRING, .nullable = true},
    {"byte_count", GB_INTEGER, .about = "As it is stored, compressed."},
    {"memory", GB_BOOLEAN, .about = "It holds the running processes too."},
    {"kept", GB_BOOLEAN, .about = "It is what its run keeps, and lasts until the next one."},
    {"image", .type = GB_STRING},
    {"image_digest", .type = GB_STRING},
    {"limits", GB_OBJECT, .element = &(const gb_field){.type = GB_INTEGER}},
    {"root", GB_BOOLEAN, .about = "Its run had root, and so will one that starts from it."},
    {"created_at", .type = GB_STRING},
    {"expires_at", GB_STRING, .about = "Null if it is named or kept.", .nullable = true},
    GB_RESTORE_EVENTS_FIELD,
    {0},
};

gb_snapshots *gb_snapshots_new(gb_db *db, const gb_instance *self, const gb_snapshot_config *config,
                               gb_artifact_store *store, gb_roster *roster,
                               struct gb_boundary *boundary, gb_metrics *metrics)
{
    gb_snapshots *made = gb_alloc(sizeof *made);
    *made = (gb_snapshots){db,
                           self,
                           config,
                           gb_artifact_store_section(store, GB_SNAPSHOT_PREFIX),
                           roster,
                           boundary,
                           metrics,
                           GB_NEVER,
                           .lock = PTHREAD_MUTEX_INITIALIZER};
    return made;
}

void gb_snapshots_free(gb_snapshots *snapshots)
{
    if (!snapshots)
        return;
    gb_artifact_store_free(snapshots->store);
    gb_strings_release(&snapshots->failed);
    free(snapshots);
}

static void read_row(const gb_rows *rows, gb_stored_snapshot *snapshot)
{
    *snapshot = (gb_stored_snapshot){.kept = gb_rows_number(rows, 0, KEPT) != 0,
                                     .root = gb_rows_number(rows, 0, ROOT) != 0,
                                     .memory = gb_rows_number(rows, 0, MEMORY) != 0,
                                     .size_bytes = (uint64_t)gb_rows_number(rows, 0, SIZE_BYTES)};
    GB_SET_STRING(snapshot->id, gb_rows_text(rows, 0, SNAPSHOT_ID));
    GB_SET_STRING(snapshot->tenant_id, gb_rows_text(rows, 0, TENANT_ID));
    GB_SET_STRING(snapshot->run_id, gb_rows_text(rows, 0, RUN_ID));
    GB_SET_STRING(snapshot->image, gb_rows_text(rows, 0, IMAGE));
    GB_SET_STRING(snapshot->image_digest, gb_rows_text(rows, 0, IMAGE_DIGEST));
    json_auto_t *limits = json_loads(gb_rows_text(rows, 0, LIMITS), 0, NULL);
    for (size_t i = 0; i < GB_LIMIT_COUNT; i++)
        gb_limit_set(&snapshot->limits, &gb_limit_fields[i],
                     gb_member_number(limits, gb_limit_fields[i].name, 0));
}

static json_t *describe_row(const gb_rows *rows, size_t row)
{
    // clang-format off
    return json_pack("{s:s, s:s, s:s, s:s?, s:I, s:b, s:b, s:s, s:s, s:o, s:b, s:o, s:o}",
        "snapshot_id", gb_rows_text(rows, row, SNAPSHOT_ID),
        "tenant_id", gb_rows_text(rows, row, TENANT_ID),
        "run_id", gb_rows_text(rows, row, RUN_ID),
        "name", gb_rows_text(rows, row, NAME),
        "byte_count", (json_int_t)gb_rows_number(rows, row, SIZE_BYTES),
        "memory", gb_rows_number(rows, row, MEMORY) != 0,
        "kept", gb_rows_number(rows, row, KEPT) != 0,
        "image", gb_rows_text(rows, row, IMAGE),
        "image_digest", gb_rows_text(rows, row, IMAGE_DIGEST),
        "limits", json_loads(gb_rows_text(rows, row, LIMITS), 0, NULL),
        "root", gb_rows_number(rows, row, ROOT) != 0,
        "created_at", gb_json_time(gb_rows_number(rows, row, CREATED_AT)),
        "expires_at", gb_json_time(gb_rows_number(rows, row, EXPIRES_AT)));
    // clang-format on
}

bool gb_snapshot_find(gb_db *db, const char *tenant_id, const char *id_or_name,
                      gb_stored_snapshot *snapshot, json_t **description, gb_error *err)
{
    GB_DB_FOR(tenant_id);
    GB_AUTO(gb_rows) *rows = NULL;
    /* An id comes before a name that looks like one. */
    if (gb_is_id(id_or_name) &&
        !gb_db_run(db,
                   SELECT "((snapshot_id = $1 AND ($2 = '' OR tenant_id = $2)) OR "
                          "(tenant_id = $2 AND name = $1)) AND state = 'stored' AND "
                          "(expires_at IS NULL OR expires_at > $3) ORDER BY snapshot_id <> $1",
                   GB_VALUES(GB_SQL_TEXT(id_or_name), GB_SQL_TEXT(tenant_id ? tenant_id : ""),
                             GB_SQL_NUMBER(gb_wall_ms())),
                   &rows, err))
        return false;
    if (!rows || gb_rows_count(rows) == 0)
        return GB_FAIL(err, GB_NOT_FOUND,
                       "there is no such snapshot: GET /v1/snapshots lists them");
    if (snapshot)
        read_row(rows, snapshot);
    if (description)
        *description = describe_row(rows, 0);
    return true;
}

bool gb_snapshot_find_for(gb_db *db, const gb_principal *principal, const char *id_or_name,
                          gb_stored_snapshot *snapshot, json_t **description, gb_error *err)
{
    return gb_snapshot_find(db, principal->tenant_id, id_or_name, snapshot, description, err) ||
           (err->status == GB_NOT_FOUND && !gb_principal_sees(principal) &&
            gb_snapshot_find(db, NULL, id_or_name, snapshot, description, err));
}

bool gb_snapshot_of_run(gb_db *db, const gb_run *run, gb_stored_snapshot *snapshot, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(
            db, SELECT "snapshot_id = $1 AND tenant_id = $2 AND state IN ('stored', 'hidden')",
            GB_VALUES(GB_SQL_TEXT(run->snapshot_id), GB_SQL_TEXT(run->tenant_id)), &rows, err))
        return false;
    if (gb_rows_count(rows) == 0)
        return GB_FAIL(err, GB_NOT_FOUND, "the run's snapshot has been deleted: start a new run");
    read_row(rows, snapshot);
    return true;
}

bool gb_snapshot_find_by_key(gb_db *db, const gb_idempotency *once, json_t **description,
                             gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (*once->key_sha256 && !gb_db_run(db, SELECT "key_sha256 = $1 AND state = 'stored'",
                                        GB_VALUES(GB_SQL_TEXT(once->key_sha256)), &rows, err))
        return false;
    if (!rows || gb_rows_count(rows) == 0)
        return true;
    if (!gb_idempotency_match(once, gb_rows_text(rows, 0, REQUEST_SHA256), err))
        return false;
    *description = describe_row(rows, 0);
    return true;
}

bool gb_snapshots_list(gb_db *db, const char *tenant_id, const json_t *query, json_t **reply,
                       gb_error *err)
{
    GB_AUTO_PAGE page = {"snapshots", "snapshots", "snapshot_id", COLUMNS,
                         .describe = describe_row};
    gb_page_of_tenant(&page, tenant_id, gb_member_text(query, "tenant"));
    gb_page_of_run(&page, gb_member_text(query, "run"));
    gb_page_where(&page, "state = ?", "stored");
    gb_page_where(&page, "image_digest = ?", gb_member_text(query, "image_digest"));
    return gb_page_fetch(&page, db, query, reply, err);
}

bool gb_snapshots_retire_unused(gb_db *db, const char *run_id, gb_error *err)
{
    return gb_db_run(db, RETIRE_UNUSED " AND run_id = $1", GB_VALUES(GB_SQL_TEXT(run_id)), NULL,
                     err);
}

static bool hide(gb_db *tx, void *context, gb_error *err)
{
    const gb_stored_snapshot *snapshot = context;
    return gb_db_run(tx,
                     "UPDATE snapshots SET state = 'hidden', name = NULL "
                     "WHERE snapshot_id = $1 AND state = 'stored'",
                     GB_VALUES(GB_SQL_TEXT(snapshot->id)), NULL, err) &&
           gb_db_run(tx,
                     "UPDATE runs SET snapshot_id = NULL, saved_at = NULL, saved_mark = NULL, "
                     "save_problem = 'What it had kept was deleted.' WHERE run_id = $2 AND "
                     "snapshot_id = $1",
                     GB_VALUES(GB_SQL_TEXT(snapshot->id), GB_SQL_TEXT(snapshot->run_id)), NULL,
                     err) &&
           gb_snapshots_retire_unused(tx, snapshot->run_id, err);
}

/* It is hidden durably, or a loss of power could bring it back without its object. */
bool gb_snapshot_delete(gb_snapshots *snapshots, const gb_stored_snapshot *snapshot, gb_error *err)
{
    GB_DB_FOR(snapshot->tenant_id);
    gb_stored_snapshot copy = *snapshot;
    if (!gb_db_transact(snapshots->db, snapshot->run_id, GB_DB_SYNCED, hide, &copy, err))
        return false;
    gb_error left_to_the_sweep;
    gb_snapshots_purge(snapshots, snapshot->run_id, &left_to_the_sweep);
    return true;
}

/* Only the row can say whether a commit that failed took effect. */
void gb_snapshots_drop(gb_snapshots *snapshots, const char *id, bool has_object)
{
    static const char retire[] =
        "UPDATE snapshots SET state = 'deleting' WHERE snapshot_id = $1 AND state = 'writing'";
    static const char forget[] =
        "DELETE FROM snapshots WHERE snapshot_id = $1 AND state = 'writing'";
    gb_error err;
    if (gb_db_run(snapshots->db, has_object ? retire : forget, GB_VALUES(GB_SQL_TEXT(id)), NULL,
                  &err))
        return;
    GB_LOCKED(&snapshots->lock);
    gb_strings_add(&snapshots->failed, id);
}

static gb_strings take_failed(gb_snapshots *snapshots)
{
    GB_LOCKED(&snapshots->lock);
    gb_strings taken = snapshots->failed;
    snapshots->failed = (gb_strings){0};
    return taken;
}

void gb_snapshots_retry_drops(gb_snapshots *snapshots)
{
    GB_AUTO_STRINGS ids = take_failed(snapshots);
    for (size_t i = 0; i < ids.count; i++)
        gb_snapshots_drop(snapshots, ids.items[i], true);
}

bool gb_snapshots_abandon(gb_db *db, const char *worker_id, gb_error *err)
{
    return gb_db_run(
        db, "UPDATE snapshots SET state = 'deleting' WHERE state = 'writing' AND worker_id = $1",
        GB_VALUES(GB_SQL_TEXT(worker_id)), NULL, err);
}

bool gb_snapshots_purge(gb_snapshots *snapshots, const char *run_id, gb_error *err)
{
    static const gb_metric deleted = {"glovebox_snapshot_deletions_total", GB_COUNTER,
                                      .help = "Snapshots and leftovers that this worker deleted."};
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(snapshots->db,
                   "SELECT tenant_id, snapshot_id FROM snapshots WHERE state = 'deleting' AND "
                   "($1 = '' OR run_id = $1) ORDER BY RANDOM() LIMIT 1000",
                   GB_VALUES(GB_SQL_TEXT(run_id ? run_id : "")), &rows, err))
        return false;
    /* The order is random, so that an object that cannot be deleted holds up no other for long. */
    for (size_t i = 0; i < gb_rows_count(rows) && !snapshots->self->stopping; i++) {
        const char *id = gb_rows_text(rows, i, 1);
        if (!gb_artifact_store_delete(snapshots->store, gb_rows_text(rows, i, 0), id, err) ||
            !gb_db_run(snapshots->db, "DELETE FROM snapshots WHERE snapshot_id = $1",
                       GB_VALUES(GB_SQL_TEXT(id)), NULL, err))
            return false;
        gb_metric_add(snapshots->metrics, &deleted, NULL, 1);
    }
    return true;
}

bool gb_snapshots_sweep(gb_snapshots *snapshots, gb_error *err)
{
    return gb_db_run(snapshots->db,
                     "UPDATE snapshots SET state = CASE WHEN state = 'writing' THEN 'deleting' "
                     "ELSE 'hidden' END WHERE state IN ('writing', 'stored') AND expires_at <= $1",
                     GB_VALUES(GB_SQL_NUMBER(gb_wall_ms())), NULL, err) &&
           gb_db_run(snapshots->db, RETIRE_UNUSED, NULL, NULL, err) &&
           gb_snapshots_purge(snapshots, NULL, err);
}

static bool delete_if_orphan(void *context, const char *tenant_id, const char *id, gb_error *err)
{
    gb_snapshots *snapshots = context;
    if (snapshots->self->stopping)
        return GB_FAIL(err, GB_STORE_UNAVAILABLE, "the worker is stopping");
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(snapshots->db, "SELECT 1 FROM snapshots WHERE snapshot_id = $1",
                   GB_VALUES(GB_SQL_TEXT(id)), &rows, err))
        return false;
    if (gb_rows_count(rows) > 0)
        return true;
    if (!gb_artifact_store_delete(snapshots->store, tenant_id, id, err))
        return false;
    GB_LOG(GB_INFO, "snapshot.orphan_deleted", GB_TEXT("tenant", tenant_id),
           GB_TEXT("snapshot", id));
    return true;
}

bool gb_snapshots_sweep_orphans(gb_snapshots *snapshots, gb_error *err)
{
    gb_artifact_scan scan = {delete_if_orphan, .context = snapshots};
    return gb_artifact_store_scan(snapshots->store, &scan, err) || snapshots->self->stopping;
}

bool gb_snapshots_usage(gb_db *db, const char *tenant_id, uint64_t *bytes, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "SELECT SUM(size_bytes) FROM snapshots WHERE tenant_id = $1 AND "
                   "state <> 'deleting'",
                   GB_VALUES(GB_SQL_TEXT(tenant_id)), &rows, err))
        return false;
    *bytes = (uint64_t)gb_rows_number(rows, 0, 0);
    return true;
}

/* A tenant that has no snapshot left is listed with 0. */
bool gb_snapshots_usages(gb_db *db, gb_rows **rows, gb_error *err)
{
    return gb_db_run(
        db,
        "SELECT tenant_id, SUM(bytes) FROM (SELECT tenant_id, size_bytes AS bytes FROM "
        "snapshots WHERE state <> 'deleting' UNION ALL SELECT tenant_id, 0 FROM "
        "tenant_usage) AS held GROUP BY tenant_id",
        NULL, rows, err);
}
