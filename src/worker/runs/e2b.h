/* The runs that E2B's clients know as sandboxes, as the database holds them. */
#ifndef GB_WORKER_RUNS_E2B_H
#define GB_WORKER_RUNS_E2B_H

#include "wire/ingress.h"
#include "worker/runs/run.h"

/* An id also serves as the secret in the host names of its ports. */
#define GB_E2B_SECRET_SIZE (GB_INGRESS_SECRET_DIGITS + 1)

typedef enum gb_e2b_state {
    GB_E2B_RUNNING,
    GB_E2B_PAUSED,
    GB_E2B_ENDED,
} gb_e2b_state;

/* Start it as all zero. */
typedef struct gb_e2b_sandbox {
    char id[GB_E2B_SECRET_SIZE];
    char access_token[GB_E2B_SECRET_SIZE], traffic_token[GB_E2B_SECRET_SIZE];
    char run_id[GB_ID_SIZE], tenant_id[GB_ID_SIZE], token_id[GB_ID_SIZE];
    char request_sha256[GB_SHA256_SIZE];
    bool token_is_valid;
    gb_e2b_state state;
    bool is_overdue; /* its time has run out, and its run is yet to reach `state` */
    uint64_t lease_epoch;
    int64_t started_at_ms, ends_at_ms; /* the second is 0 once it is paused */
    int64_t changed_at_ms;             /* when its run was last suspended or resumed */
    uint64_t cpu_millicores, memory_bytes, workspace_bytes;
    /* "template", "timeout", "metadata", "internet", "auto_pause", "auto_pause_memory",
     * "auto_resume", and its template's "defaults", which may have "user", "workdir" and "env". */
    json_t *settings;
    json_t *accounts; /* NULL until they are read */
} gb_e2b_sandbox;

#define GB_AUTO_E2B_SANDBOX GB_CLEANUP(gb_e2b_sandbox_release) gb_e2b_sandbox
void gb_e2b_sandbox_release(gb_e2b_sandbox *sandbox);

typedef struct gb_e2b_list {
    gb_e2b_sandbox *items;
    size_t count;
} gb_e2b_list;

#define GB_AUTO_E2B_LIST GB_CLEANUP(gb_e2b_list_release) gb_e2b_list
void gb_e2b_list_release(gb_e2b_list *list);

/* Stores a row for a new run, with secrets of its own. `accounts` may be NULL. */
bool gb_e2b_insert(gb_db *db, const char *run_id, const char *tenant_id, const char *token_id,
                   const json_t *settings, const json_t *accounts, int64_t ends_at_ms,
                   const gb_idempotency *once, gb_error *err);
bool gb_e2b_delete(gb_db *db, const char *run_id, gb_error *err);

/* Deletes the rows that neither an open run nor a snapshot needs. */
bool gb_e2b_delete_ended(gb_db *db, gb_error *err);

typedef enum gb_e2b_column {
    GB_E2B_BY_ID,
    GB_E2B_BY_RUN,
    GB_E2B_BY_KEY,
} gb_e2b_column;

/* Replaces `sandbox` with one that may have ended. GB_NOT_FOUND also for one that is not
 * `tenant_id`'s, unless that is NULL. */
bool gb_e2b_read(gb_db *db, const char *tenant_id, gb_e2b_column column, const char *value,
                 gb_e2b_sandbox *sandbox, gb_error *err);

/* Up to `count` of the tenant's whose runs are open, in the order of their start. They come after
 * the run `cursor`, unless that is empty. */
bool gb_e2b_read_page(gb_db *db, const char *tenant_id, const char *cursor, bool oldest_first,
                      size_t count, gb_e2b_list *list, gb_error *err);

/* Those whose run is active, and whose time has run out or whose lease ends before `renew_by_ms`.
 */
bool gb_e2b_read_due(gb_db *db, int64_t renew_by_ms, gb_e2b_list *list, gb_error *err);

/* Rows of the id and the access token of each whose run is active. */
bool gb_e2b_read_tokens(gb_db *db, gb_rows **rows, gb_error *err);

/* Each changes the row, and then `sandbox`. The first fails with GB_NOT_FOUND if it is too late. */
bool gb_e2b_set_end(gb_db *db, gb_e2b_sandbox *sandbox, int64_t ends_at_ms, gb_error *err);
bool gb_e2b_clear_end(gb_db *db, gb_e2b_sandbox *sandbox, gb_error *err);
bool gb_e2b_replace_tokens(gb_db *db, gb_e2b_sandbox *sandbox, const char *token_id, gb_error *err);
bool gb_e2b_set_accounts(gb_db *db, gb_e2b_sandbox *sandbox, json_t *accounts, gb_error *err);

/* The interpreter's contexts that were made by name. A list has {id, language, cwd} for each. */
bool gb_e2b_contexts_list(gb_db *db, const char *run_id, json_t **contexts, gb_error *err);
bool gb_e2b_contexts_add(gb_db *db, const char *run_id, const json_t *context, gb_error *err);
bool gb_e2b_contexts_remove(gb_db *db, const char *run_id, const char *context_id, gb_error *err);

#endif
