/* The catalogue: which artifacts exist, whose they are and how long they live. It runs in the
 * worker, over a store and a database that other workers may share, and is safe with threads. Its
 * caller has authorized the tenant, and an artifact of another tenant is GB_NOT_FOUND. */
#ifndef GB_ARTIFACTS_CATALOG_CATALOG_H
#define GB_ARTIFACTS_CATALOG_CATALOG_H

#include "artifacts/store/store.h"
#include "db/db.h"

#include <stdatomic.h>

typedef struct gb_artifacts gb_artifacts;

typedef struct gb_artifact_policy {
    uint64_t tenant_bytes;
    int64_t retention_ms, unclaimed_ms;
    bool sole_worker; /* so any write that is under way at the start was cut off by a crash */
    const atomic_bool *stopping; /* ends a sweep early */
    /* If set, it gives each tenant's cap in place of tenant_bytes. */
    uint64_t (*tenant_bytes_of)(void *context, const char *tenant_id);
    void *context;
} gb_artifact_policy;

/* Borrows `db` and `store`. It does not contact the store. */
bool gb_artifacts_open(gb_db *db, gb_artifact_store *store, const gb_artifact_policy *policy,
                       gb_artifacts **artifacts, gb_error *err);
void gb_artifacts_free(gb_artifacts *artifacts);

typedef struct gb_artifact {
    gb_artifact_ref ref;
    char tenant_id[GB_ID_SIZE];
    char run_id[GB_ID_SIZE]; /* empty until it is claimed */
    char filename[GB_FILENAME_SIZE];
    gb_artifact_origin origin;
    gb_trust trust;
    int64_t created_at_ms;
    int64_t expires_at_ms; /* 0 for never */
} gb_artifact;

/* One artifact on its way in. Its times come from the policy, not from the metadata. Freeing it
 * without a commit stores nothing. The commit of an export that repeats an earlier one of its run
 * gives the earlier artifact. */
typedef struct gb_intake gb_intake;
bool gb_intake_open(gb_artifacts *artifacts, const gb_artifact_metadata *metadata,
                    gb_intake **intake, gb_error *err);
bool gb_intake_write(gb_intake *intake, const void *data, size_t size, gb_error *err);
bool gb_intake_commit(gb_intake *intake, gb_artifact_ref *ref, gb_error *err);
void gb_intake_free(gb_intake *intake);
GB_DEFINE_AUTO(gb_intake)

/* A repeated export whose source has a digest is answered without reading the source. */
gb_artifact_writer *gb_artifacts_writer(gb_artifacts *artifacts, const char *tenant_id,
                                        const char *run_id, gb_artifact_origin origin);

/* A NULL `tenant_id` stands for every tenant. An artifact past its expiry is not found. */
bool gb_artifacts_find(gb_artifacts *artifacts, const char *tenant_id, const char *artifact_id,
                       gb_artifact *artifact, gb_error *err);

/* For lists, which show only rows in the state 'stored' that have not expired. */
#define GB_ARTIFACT_COLUMNS                                                                        \
    "artifact_id, sha256, size_bytes, media_type, tenant_id, COALESCE(run_id, ''), filename, "     \
    "origin, trust, created_at, expires_at"
#define GB_SELECT_ARTIFACTS "SELECT " GB_ARTIFACT_COLUMNS " FROM artifacts"
void gb_artifact_read_row(const gb_rows *rows, size_t row, gb_artifact *artifact);

/* As gb_artifact_reader_open_range. */
bool gb_artifacts_read(gb_artifacts *artifacts, const gb_artifact *artifact, uint64_t offset,
                       uint64_t length, gb_artifact_reader **reader, gb_error *err);

/* Gives an upload to a run, and ends its expiry. The same run may claim it again. */
bool gb_artifacts_claim(gb_artifacts *artifacts, const char *tenant_id, const char *artifact_id,
                        const char *run_id, gb_error *err);

/* Ends the expiry of all these exports of the run, or of none. `artifact_ids` ends in NULL. */
bool gb_artifacts_attach(gb_artifacts *artifacts, const char *tenant_id, const char *run_id,
                         const char *const *artifact_ids, gb_error *err);

/* The artifact is gone on return. Bytes that the store would not delete are left to the sweep. */
bool gb_artifacts_delete(gb_artifacts *artifacts, const gb_artifact *artifact, gb_error *err);

/* Deletes what has expired, and what dead writers left. Several workers may sweep at once. */
bool gb_artifacts_sweep(gb_artifacts *artifacts, gb_error *err);

/* Lists the whole store and deletes each object that has no row, unless another catalogue has
 * used the store. */
bool gb_artifacts_sweep_orphans(gb_artifacts *artifacts, gb_error *err);

typedef enum gb_deletion_cause {
    GB_DELETED_ON_REQUEST,
    GB_DELETED_EXPIRED,
    GB_DELETED_ABANDONED,
    GB_DELETED_ORPHANED,
    GB_DELETION_CAUSES,
} gb_deletion_cause;

typedef struct gb_deletions {
    const char *cause;
    uint64_t count, bytes; /* by this worker, since it started */
} gb_deletions;

gb_deletions gb_artifacts_deletions(gb_artifacts *artifacts, gb_deletion_cause cause);

/* Rows of a tenant and the bytes that count against its cap. */
bool gb_artifacts_usage(gb_artifacts *artifacts, gb_rows **rows, gb_error *err);

#endif
