/* Runs, as the database holds them. It is the only record of a run, its lease and its sandbox. */
#ifndef GB_WORKER_RUNS_RUN_H
#define GB_WORKER_RUNS_RUN_H

#include "db/db.h"
#include "images/catalog.h"
#include "worker/common/batches.h"
#include "worker/common/idempotency.h"
#include "worker/common/instance.h"
#include "worker/common/schema.h"

#define GB_IMAGE_NAME_MAX 255

/* What gb_runs_query expects of a row. Only this directory has SQL on runs. */
#define GB_RUN_COLUMNS                                                                             \
    "run_id, tenant_id, state, image, image_digest, labels, on_workspace_loss, created_at, "       \
    "cancelled_by, deadline_at, lease_epoch, lease_seconds, lease_expires_at, worker_id, "         \
    "COALESCE(environment_id, ''), sandbox_created_at, sandbox_expires_at, loss_unreported, "      \
    "executor, CASE WHEN env IS NULL THEN 0 ELSE 1 END, held_grants, "                             \
    "COALESCE(credentials, '[]'), "                                                                \
    "COALESCE(approval_hold_seconds, -1), keep, COALESCE(snapshot_id, ''), "                       \
    "saved_at, save_tried_at, closing, CASE WHEN restore_note IS NULL THEN 0 ELSE 1 END, "         \
    "save_problem, root, cpu_millicores, memory_bytes, pids_max, workspace_bytes, inodes_max, "    \
    "wall_clock_seconds"

/* The condition of an UPDATE that takes one batch of the runs that meet `condition`. It is checked
 * again on each row, since another transaction may change one that has been chosen. */
#define GB_RUNS_BATCH(condition)                                                                   \
    "run_id IN (SELECT run_id FROM runs WHERE " condition GB_BATCH ") AND CASE WHEN " condition    \
    " THEN 1 END = 1"

typedef enum gb_run_state {
    GB_RUN_ACTIVE,
    GB_RUN_SUSPENDED,
    GB_RUN_FINISHED,
    GB_RUN_CANCELLED,
    GB_RUN_EXPIRED,
} gb_run_state;

extern const char *const gb_run_state_names[]; /* ends in NULL */

/* Finished, cancelled or expired, which no resume undoes. */
bool gb_run_state_is_final(gb_run_state state);

/* What outlives a run's sandbox. The numbers are stored. */
typedef enum gb_keep {
    GB_KEEP_NOTHING,
    GB_KEEP_FILES,
    GB_KEEP_MEMORY,
} gb_keep;

extern const char *const gb_keep_names[]; /* ends in NULL */

/* A plain value. Times are milliseconds since the Unix epoch, or 0. */
typedef struct gb_run {
    char id[GB_ID_SIZE];
    char tenant_id[GB_ID_SIZE];
    gb_run_state state;
    char image[GB_IMAGE_NAME_MAX + 1];
    char image_digest[GB_IMAGE_DIGEST_SIZE];
    gb_limits limits;
    bool root;
    bool fail_on_loss;
    int64_t created_at_ms;
    int64_t deadline_at_ms;
    uint64_t lease_epoch;
    int64_t lease_seconds;
    int64_t lease_expires_at_ms;
    char worker_id[GB_ID_SIZE];
    gb_handle sandbox; /* its environment_id is empty until there is one */
    char executor[GB_EXECUTOR_ADDRESS_SIZE];
    bool loss_unreported;
    bool has_env;
    unsigned held_grant;           /* the gb_grant bits that all its commands ask for */
    int64_t approval_hold_seconds; /* or -1, if the run did not choose */
    gb_keep keep;
    char snapshot_id[GB_ID_SIZE]; /* that its next sandbox starts from, or empty */
    int64_t saved_at_ms, save_tried_at_ms;
    bool closing; /* its sandbox's last snapshot is being taken */
    bool has_restore_note;
} gb_run;

typedef struct gb_run_list {
    gb_run *items;
    size_t count;
} gb_run_list;

#define GB_AUTO_RUNS GB_CLEANUP(gb_run_list_release) gb_run_list

void gb_run_list_release(gb_run_list *list);

extern const gb_field gb_run_fields[];

/* Stores a new run with its first lease. `run` brings the tenant, image, limits, deadline and
 * settings, and gets the rest. "labels" and "env" come from `settings`. If an earlier request had
 * the same key, `run` becomes that request's run, and nothing is stored. */
bool gb_run_create(gb_db *db, const gb_instance *self, gb_run *run, const json_t *settings,
                   const gb_idempotency *once, gb_error *err);

/* Replaces `run` with the one that was made under this key, if there is one. */
bool gb_run_find_by_key(gb_db *db, const gb_idempotency *once, gb_run *run, gb_error *err);

/* The run's own variables, as a new object. */
bool gb_run_read_env(gb_db *db, const gb_run *run, json_t **env, gb_error *err);

/* GB_NOT_FOUND also for a run that is not `tenant_id`'s, unless that is NULL. */
bool gb_run_find(gb_db *db, const char *tenant_id, const char *run_id, gb_run *run, gb_error *err);

/* The same, in the shape of gb_run_fields. */
bool gb_run_describe(gb_db *db, const char *tenant_id, const char *run_id, json_t **description,
                     gb_error *err);

/* The same, as the run was when it was made. */
bool gb_run_describe_new(gb_db *db, const gb_run *run, json_t **description, gb_error *err);

/* For the files of this directory: runs a statement that returns GB_RUN_COLUMNS. */
bool gb_runs_query(gb_db *db, const char *sql, const gb_value *values, gb_run_list *runs,
                   gb_error *err);

/* The runs that `ids` names, with commas between. It needs PostgreSQL. */
bool gb_runs_find_many(gb_db *db, const char *ids, gb_run_list *runs, gb_error *err);

/* A page of runs, for a validated query of "state", "label", "tenant" and GB_PAGE_QUERY_FIELDS. It
 * shows only those of `tenant_id`, unless that is NULL. */
bool gb_runs_list(gb_db *db, const char *tenant_id, const json_t *query, json_t **reply,
                  gb_error *err);

/* The names of the credentials that all its commands get with the network, as a new array. */
bool gb_run_read_credentials(gb_db *db, const char *run_id, json_t **names, gb_error *err);

/* The gb_grant bits that are approved for the whole run. */
bool gb_run_set_approved(gb_db *db, const char *run_id, unsigned grant, gb_error *err);

/* Each changes what the request that made the run chose. The first is not for GB_KEEP_NOTHING. */
bool gb_run_set_keep(gb_db *db, const char *run_id, gb_keep keep, gb_error *err);
bool gb_run_set_held_grant(gb_db *db, const char *run_id, unsigned grant, gb_error *err);

typedef struct gb_run_egress {
    unsigned approved;
    bool has_sandbox;
    char *sandbox_lists; /* as they were when it was provisioned, for free(); or NULL */
} gb_run_egress;

bool gb_run_read_egress(gb_db *db, const char *run_id, gb_run_egress *egress, gb_error *err);

/* Changes the length of a run's lease, if the run has `label`, which is NAME=VALUE. */
bool gb_run_set_lease_seconds(gb_db *db, const char *run_id, const char *label, uint64_t seconds,
                              gb_error *err);

/* What a resume gives the run, in words, such as "an empty workspace". */
const char *gb_run_next_workspace(const gb_run *run);

/* GB_LEASE_LOST if `epoch` is neither 0 nor the run's. */
bool gb_run_check_epoch(const gb_run *run, uint64_t epoch, gb_error *err);

/* The same, and fails unless the run holds its lease. */
bool gb_run_check_active(const gb_run *run, uint64_t epoch, gb_error *err);

bool gb_runs_count_active(gb_db *db, int64_t *count, gb_error *err);

#endif
