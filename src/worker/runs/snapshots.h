/* Which snapshots exist, whose they are and how long they live. Their bytes lie in a section of the
 * artifacts' store, and the worker never looks inside them. Safe with threads.
 *
 *   writing -> stored -> hidden -> deleting -> gone        writing -> deleting -> gone
 *
 * A hidden snapshot has been deleted or has expired, and stays only while a run starts from it. */
#ifndef GB_WORKER_RUNS_SNAPSHOTS_H
#define GB_WORKER_RUNS_SNAPSHOTS_H

#include "artifacts/store/store.h"
#include "worker/common/metrics.h"
#include "worker/common/principal.h"
#include "worker/executors/roster.h"

#include <pthread.h>

#define GB_SNAPSHOT_PREFIX ".snapshots" /* no tenant has such a name */

typedef struct gb_snapshots {
    gb_db *db;
    const gb_instance *self;
    const gb_snapshot_config *config;
    gb_artifact_store *store;
    gb_roster *roster;
    struct gb_boundary *boundary; /* for each tenant's cap */
    gb_metrics *metrics;
    _Atomic int64_t stop_by; /* a deadline for all writing */
    pthread_mutex_t lock;
    gb_strings failed; /* see gb_snapshots_drop */
} gb_snapshots;

/* A plain value. */
typedef struct gb_stored_snapshot {
    char id[GB_ID_SIZE], tenant_id[GB_ID_SIZE], run_id[GB_ID_SIZE];
    char image[GB_IMAGE_NAME_MAX + 1], image_digest[GB_IMAGE_DIGEST_SIZE];
    gb_limits limits;
    bool kept, root, memory;
    uint64_t size_bytes;
} gb_stored_snapshot;

/* A row for the reply of a call that may have restored its run's sandbox. */
#define GB_RESTORE_EVENTS_FIELD                                                                    \
    {                                                                                              \
        "sandbox_events", GB_ARRAY, .about = "If the run's own sandbox had to be restored first.", \
                                    .optional = true, .element = &(const gb_field)                 \
        {                                                                                          \
            .type = GB_OBJECT                                                                      \
        }                                                                                          \
    }

extern const gb_field gb_snapshot_fields[];

gb_snapshots *gb_snapshots_new(gb_db *db, const gb_instance *self, const gb_snapshot_config *config,
                               gb_artifact_store *store, gb_roster *roster,
                               struct gb_boundary *boundary, gb_metrics *metrics);
void gb_snapshots_free(gb_snapshots *snapshots);

/* Finds one by its id or name. GB_NOT_FOUND also for one that is not `tenant_id`'s. If that is
 * NULL, only an id will do. Either of the last two results may be NULL. */
bool gb_snapshot_find(gb_db *db, const char *tenant_id, const char *id_or_name,
                      gb_stored_snapshot *snapshot, json_t **description, gb_error *err);

/* The same among the principal's own, and for an operator among all. */
bool gb_snapshot_find_for(gb_db *db, const gb_principal *principal, const char *id_or_name,
                          gb_stored_snapshot *snapshot, json_t **description, gb_error *err);

/* The one that the run's next sandbox starts from, even if it is hidden. */
bool gb_snapshot_of_run(gb_db *db, const gb_run *run, gb_stored_snapshot *snapshot, gb_error *err);

/* Describes the one that was made under this key, or leaves `*description` as it is. */
bool gb_snapshot_find_by_key(gb_db *db, const gb_idempotency *once, json_t **description,
                             gb_error *err);

/* A page, for a validated query of "run", "tenant", "image_digest" and GB_PAGE_QUERY_FIELDS. It
 * shows only those of `tenant_id`, unless that is NULL. */
bool gb_snapshots_list(gb_db *db, const char *tenant_id, const json_t *query, json_t **reply,
                       gb_error *err);

/* If it is what its own run has kept, that run forgets it. Other runs still start from it. */
bool gb_snapshot_delete(gb_snapshots *snapshots, const gb_stored_snapshot *snapshot, gb_error *err);

/* Gives up the snapshots of a run that nothing needs any more. `db` may be a transaction. */
bool gb_snapshots_retire_unused(gb_db *db, const char *run_id, gb_error *err);

/* Gives up one that was being written. Its row is the lock on its run's snapshots, so if the
 * database is away, the second function tries again. */
void gb_snapshots_drop(gb_snapshots *snapshots, const char *id, bool has_object);
void gb_snapshots_retry_drops(gb_snapshots *snapshots);

/* Gives up those that a worker was writing when it died. */
bool gb_snapshots_abandon(gb_db *db, const char *worker_id, gb_error *err);

/* Deletes the objects and rows that were given up: of one run, or with NULL of all. */
bool gb_snapshots_purge(gb_snapshots *snapshots, const char *run_id, gb_error *err);

/* Applies retention, and purges. */
bool gb_snapshots_sweep(gb_snapshots *snapshots, gb_error *err);

/* Deletes objects that have no row. The caller has checked that the store is this database's. */
bool gb_snapshots_sweep_orphans(gb_snapshots *snapshots, gb_error *err);

/* The bytes that count against one tenant's cap; and rows of each tenant and its bytes. */
bool gb_snapshots_usage(gb_db *db, const char *tenant_id, uint64_t *bytes, gb_error *err);
bool gb_snapshots_usages(gb_db *db, gb_rows **rows, gb_error *err);

#endif
