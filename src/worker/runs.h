/* Runs, as the database holds them. It is the only record of a run, its lease and its sandbox. */
#ifndef GB_WORKER_RUNS_H
#define GB_WORKER_RUNS_H

#include "images/catalog.h"
#include "worker/schema.h"
#include "worker/worker.h"

#define GB_IMAGE_NAME_MAX 255

/* What gb_run_read expects of a row. */
#define GB_RUN_COLUMNS                                                                             \
    "run_id, tenant_id, state, image, image_digest, labels, on_workspace_loss, created_at, "       \
    "deadline_at, lease_epoch, lease_seconds, lease_expires_at, worker_id, "                       \
    "COALESCE(environment_id, ''), sandbox_created_at, sandbox_expires_at, loss_unreported, "      \
    "executor, cpu_millicores, memory_bytes, pids_max, workspace_bytes, inodes_max, "              \
    "wall_clock_seconds"

typedef enum gb_run_state {
    GB_RUN_ACTIVE,
    GB_RUN_SUSPENDED,
    GB_RUN_FINISHED,
    GB_RUN_CANCELLED,
    GB_RUN_EXPIRED,
} gb_run_state;

extern const char *const gb_run_state_names[]; /* ends in NULL */

/* A plain value. Times are milliseconds since the Unix epoch, or 0. */
typedef struct gb_run {
    char id[GB_ID_SIZE];
    char tenant_id[GB_ID_SIZE];
    gb_run_state state;
    char image[GB_IMAGE_NAME_MAX + 1];
    char image_digest[GB_IMAGE_DIGEST_SIZE];
    gb_limits limits;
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
} gb_run;

extern const gb_field gb_run_fields[];

/* Sets the image of a run that is about to be created. A NULL `name` is the configured one. */
bool gb_run_choose_image(gb_worker *worker, const char *name, gb_run *run, gb_error *err);

/* Stores a new run with its first lease. `run` brings the tenant, image, limits, deadline and
 * settings, and gets the rest. `labels` may be NULL. */
bool gb_run_create(gb_worker *worker, gb_run *run, json_t *labels, gb_error *err);

/* GB_NOT_FOUND also for a run that is not `tenant_id`'s, unless that is NULL. */
bool gb_run_find(gb_db *db, const char *tenant_id, const char *run_id, gb_run *run, gb_error *err);

/* The same, in the shape of gb_run_fields. */
bool gb_run_describe(gb_db *db, const char *tenant_id, const char *run_id, json_t **description,
                     gb_error *err);

void gb_run_read(const gb_rows *rows, size_t row, gb_run *run);
json_t *gb_run_describe_row(const gb_rows *rows, size_t row);

/* GB_LEASE_LOST if `epoch` is neither 0 nor the run's. */
bool gb_run_check_epoch(const gb_run *run, uint64_t epoch, gb_error *err);

/* The same, and fails unless the run holds its lease. */
bool gb_run_check_active(const gb_run *run, uint64_t epoch, gb_error *err);

bool gb_runs_count_active(gb_db *db, int64_t *count, gb_error *err);

#endif
