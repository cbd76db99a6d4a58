#include "worker/runs/e2b.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/id.h"

#include <string.h>

#define OPEN "r.state IN ('active', 'suspended')"
#define WITH_RUNS " FROM e2b_sandboxes e LEFT JOIN runs r ON r.run_id = e.run_id WHERE "

/* $1 is the time. */
#define SELECT                                                                                     \
    "SELECT e.sandbox_id, e.access_token, e.traffic_token, e.run_id, e.tenant_id, e.token_id, "    \
    "COALESCE(e.request_sha256, ''), e.ends_at, e.settings, e.accounts, COALESCE(r.state, ''), "   \
    "r.lease_epoch, r.created_at, r.cpu_millicores, r.memory_bytes, r.workspace_bytes, "           \
    "r.state_changed_at, "                                                                         \
    "(SELECT COUNT(*) FROM tokens t WHERE t.token_id = e.token_id AND t.revoked_at IS NULL AND "   \
    "(t.expires_at IS NULL OR t.expires_at > $1))" WITH_RUNS

enum {
    SANDBOX_ID,
    ACCESS_TOKEN,
    TRAFFIC_TOKEN,
    RUN_ID,
    TENANT_ID,
    TOKEN_ID,
    REQUEST_SHA256,
    ENDS_AT,
    SETTINGS,
    ACCOUNTS,
    STATE,
    LEASE_EPOCH,
    CREATED_AT,
    CPU_MILLICORES,
    MEMORY_BYTES,
    WORKSPACE_BYTES,
    STATE_CHANGED_AT,
    TOKEN_IS_VALID,
};

void gb_e2b_sandbox_release(gb_e2b_sandbox *sandbox)
{
    json_decref(GB_TAKE(sandbox->settings));
    json_decref(GB_TAKE(sandbox->accounts));
}

void gb_e2b_list_release(gb_e2b_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        gb_e2b_sandbox_release(&list->items[i]);
    free(list->items);
    *list = (gb_e2b_list){0};
}

static const char *new_secret(char secret[GB_E2B_SECRET_SIZE])
{
    unsigned char bits[GB_E2B_SECRET_SIZE / 2];
    gb_random(bits, sizeof bits);
    gb_hex(bits, sizeof bits, secret);
    return secret;
}

static bool fail_not_found(gb_error *err)
{
    return GB_FAIL(err, GB_NOT_FOUND, "the sandbox was not found");
}

bool gb_e2b_insert(gb_db *db, const char *run_id, const char *tenant_id, const char *token_id,
                   const json_t *settings, const json_t *accounts, int64_t ends_at_ms,
                   const gb_idempotency *once, gb_error *err)
{
    GB_DB_FOR(tenant_id);
    GB_AUTO_FREE char *settings_text = json_dumps(settings, JSON_COMPACT);
    GB_AUTO_FREE char *accounts_text = accounts ? json_dumps(accounts, JSON_COMPACT) : NULL;
    char secrets[3][GB_E2B_SECRET_SIZE];
    GB_AUTO(gb_rows) *rows = NULL;
    return gb_db_run(
               db,
               "INSERT INTO e2b_sandboxes (sandbox_id, access_token, traffic_token, run_id, "
               "tenant_id, token_id, ends_at, settings, accounts, key_sha256, request_sha256) "
               "VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, NULLIF($10, ''), $11) "
               "ON CONFLICT DO NOTHING RETURNING 1",
               GB_VALUES(GB_SQL_TEXT(new_secret(secrets[0])), GB_SQL_TEXT(new_secret(secrets[1])),
                         GB_SQL_TEXT(new_secret(secrets[2])), GB_SQL_TEXT(run_id),
                         GB_SQL_TEXT(tenant_id), GB_SQL_TEXT(token_id), GB_SQL_NUMBER(ends_at_ms),
                         GB_SQL_TEXT(settings_text), GB_SQL_TEXT(accounts_text),
                         GB_SQL_TEXT(once->key_sha256), GB_SQL_TEXT(once->request_sha256)),
               &rows, err) &&
           (gb_rows_count(rows) ||
            GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                    "another request with this Idempotency-Key came first: try again"));
}

bool gb_e2b_delete(gb_db *db, const char *run_id, gb_error *err)
{
    return gb_db_run(db, "DELETE FROM e2b_sandboxes WHERE run_id = $1",
                     GB_VALUES(GB_SQL_TEXT(run_id)), NULL, err);
}

bool gb_e2b_delete_ended(gb_db *db, gb_error *err)
{
    return gb_db_run(db,
                     "DELETE FROM e2b_sandboxes WHERE NOT EXISTS (SELECT 1 FROM runs r WHERE "
                     "r.run_id = e2b_sandboxes.run_id AND " OPEN ") AND NOT EXISTS (SELECT 1 FROM "
                     "snapshots WHERE snapshots.run_id = e2b_sandboxes.run_id)",
                     NULL, NULL, err) &&
           gb_db_run(db,
                     "DELETE FROM e2b_contexts WHERE NOT EXISTS (SELECT 1 FROM e2b_sandboxes e "
                     "WHERE e.run_id = e2b_contexts.run_id)",
                     NULL, NULL, err);
}

static gb_e2b_sandbox read_row(const gb_rows *rows, size_t row, int64_t now_ms)
{
    const char *accounts = gb_rows_text(rows, row, ACCOUNTS);
    gb_e2b_sandbox read = {
        .token_is_valid = gb_rows_number(rows, row, TOKEN_IS_VALID) != 0,
        .lease_epoch = (uint64_t)gb_rows_number(rows, row, LEASE_EPOCH),
        .started_at_ms = gb_rows_number(rows, row, CREATED_AT),
        .changed_at_ms = gb_rows_number(rows, row, STATE_CHANGED_AT),
        .ends_at_ms = gb_rows_number(rows, row, ENDS_AT),
        .cpu_millicores = (uint64_t)gb_rows_number(rows, row, CPU_MILLICORES),
        .memory_bytes = (uint64_t)gb_rows_number(rows, row, MEMORY_BYTES),
        .workspace_bytes = (uint64_t)gb_rows_number(rows, row, WORKSPACE_BYTES),
        .settings = json_loads(gb_rows_text(rows, row, SETTINGS), 0, NULL),
        .accounts = accounts ? json_loads(accounts, 0, NULL) : NULL,
    };
    GB_SET_STRING(read.id, gb_rows_text(rows, row, SANDBOX_ID));
    GB_SET_STRING(read.access_token, gb_rows_text(rows, row, ACCESS_TOKEN));
    GB_SET_STRING(read.traffic_token, gb_rows_text(rows, row, TRAFFIC_TOKEN));
    GB_SET_STRING(read.run_id, gb_rows_text(rows, row, RUN_ID));
    GB_SET_STRING(read.tenant_id, gb_rows_text(rows, row, TENANT_ID));
    GB_SET_STRING(read.token_id, gb_rows_text(rows, row, TOKEN_ID));
    GB_SET_STRING(read.request_sha256, gb_rows_text(rows, row, REQUEST_SHA256));
    const char *state = gb_rows_text(rows, row, STATE);
    bool is_active = strcmp(state, gb_run_state_names[GB_RUN_ACTIVE]) == 0;
    read.is_overdue = is_active && read.ends_at_ms && read.ends_at_ms <= now_ms;
    bool is_paused = read.is_overdue ? gb_member_flag(read.settings, "auto_pause")
                                     : strcmp(state, gb_run_state_names[GB_RUN_SUSPENDED]) == 0;
    read.state = is_paused                       ? GB_E2B_PAUSED
                 : is_active && !read.is_overdue ? GB_E2B_RUNNING
                                                 : GB_E2B_ENDED;
    return read;
}

/* The first of `values` is the time. */
static bool query(gb_db *db, const char *sql, const gb_value *values, gb_e2b_list *list,
                  gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db, sql, values, &rows, err))
        return false;
    list->count = gb_rows_count(rows);
    list->items = gb_resize(NULL, list->count + 1, sizeof *list->items);
    for (size_t i = 0; i < list->count; i++)
        list->items[i] = read_row(rows, i, values->number);
    return true;
}

bool gb_e2b_read(gb_db *db, const char *tenant_id, gb_e2b_column column, const char *value,
                 gb_e2b_sandbox *sandbox, gb_error *err)
{
    static const char *const statements[] = {
        [GB_E2B_BY_ID] = SELECT "e.sandbox_id = $2",
        [GB_E2B_BY_RUN] = SELECT "e.run_id = $2",
        [GB_E2B_BY_KEY] = SELECT "e.key_sha256 = $2",
    };
    GB_DB_FOR(tenant_id);
    GB_AUTO_E2B_LIST found = {0};
    if ((gb_is_id(value) || gb_is_sha256(value)) &&
        !query(db, statements[column], GB_VALUES(GB_SQL_NUMBER(gb_wall_ms()), GB_SQL_TEXT(value)),
               &found, err))
        return false;
    if (!found.count || (tenant_id && strcmp(found.items->tenant_id, tenant_id) != 0))
        return fail_not_found(err);
    gb_e2b_sandbox_release(sandbox);
    *sandbox = found.items[--found.count];
    return true;
}

bool gb_e2b_read_page(gb_db *db, const char *tenant_id, const char *cursor, bool oldest_first,
                      size_t count, gb_e2b_list *list, gb_error *err)
{
    GB_DB_FOR(tenant_id);
    GB_AUTO_FREE char *sql = gb_format(
        SELECT "e.tenant_id = $2 AND e.run_id %s $3 AND " OPEN " ORDER BY e.run_id %s LIMIT %zu",
        oldest_first || !*cursor ? ">" : "<", oldest_first ? "ASC" : "DESC", count);
    return query(
        db, sql,
        GB_VALUES(GB_SQL_NUMBER(gb_wall_ms()), GB_SQL_TEXT(tenant_id), GB_SQL_TEXT(cursor)), list,
        err);
}

bool gb_e2b_read_due(gb_db *db, int64_t renew_by_ms, gb_e2b_list *list, gb_error *err)
{
    return query(db,
                 SELECT "e.ends_at IS NOT NULL AND r.state = 'active' AND "
                        "(e.ends_at <= $1 OR r.lease_expires_at < $2)",
                 GB_VALUES(GB_SQL_NUMBER(gb_wall_ms()), GB_SQL_NUMBER(renew_by_ms)), list, err);
}

bool gb_e2b_read_tokens(gb_db *db, gb_rows **rows, gb_error *err)
{
    return gb_db_run(db, "SELECT e.sandbox_id, e.access_token" WITH_RUNS "r.state = 'active'", NULL,
                     rows, err);
}

/* The sweep may be ending one whose time has run out since it was read. */
bool gb_e2b_set_end(gb_db *db, gb_e2b_sandbox *sandbox, int64_t ends_at_ms, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "UPDATE e2b_sandboxes SET ends_at = $2 WHERE sandbox_id = $1 AND "
                   "(ends_at IS NULL OR ends_at > $3) RETURNING 1",
                   GB_VALUES(GB_SQL_TEXT(sandbox->id), GB_SQL_NUMBER(ends_at_ms),
                             GB_SQL_NUMBER(sandbox->state == GB_E2B_RUNNING ? gb_wall_ms() : 0)),
                   &rows, err))
        return false;
    sandbox->ends_at_ms = ends_at_ms;
    return gb_rows_count(rows) || fail_not_found(err);
}

/* An end that a resume has set meanwhile stays. */
bool gb_e2b_clear_end(gb_db *db, gb_e2b_sandbox *sandbox, gb_error *err)
{
    int64_t known_ms = sandbox->ends_at_ms;
    sandbox->ends_at_ms = 0;
    return gb_db_run(
        db, "UPDATE e2b_sandboxes SET ends_at = NULL WHERE sandbox_id = $1 AND ends_at = $2",
        GB_VALUES(GB_SQL_TEXT(sandbox->id), GB_SQL_NUMBER(known_ms)), NULL, err);
}

bool gb_e2b_replace_tokens(gb_db *db, gb_e2b_sandbox *sandbox, const char *token_id, gb_error *err)
{
    char secrets[2][GB_E2B_SECRET_SIZE];
    return gb_db_run(
               db,
               "UPDATE e2b_sandboxes SET token_id = $3, access_token = $4, traffic_token = $5 "
               "WHERE sandbox_id = $1 AND token_id = $2",
               GB_VALUES(GB_SQL_TEXT(sandbox->id), GB_SQL_TEXT(sandbox->token_id),
                         GB_SQL_TEXT(token_id), GB_SQL_TEXT(new_secret(secrets[0])),
                         GB_SQL_TEXT(new_secret(secrets[1]))),
               NULL, err) &&
           gb_e2b_read(db, NULL, GB_E2B_BY_ID, sandbox->id, sandbox, err);
}

bool gb_e2b_set_accounts(gb_db *db, gb_e2b_sandbox *sandbox, json_t *accounts, gb_error *err)
{
    GB_DB_FOR(sandbox->tenant_id);
    GB_AUTO_FREE char *text = json_dumps(accounts, JSON_COMPACT);
    json_decref(sandbox->accounts);
    sandbox->accounts = json_incref(accounts);
    return gb_db_run(db, "UPDATE e2b_sandboxes SET accounts = $2 WHERE sandbox_id = $1",
                     GB_VALUES(GB_SQL_TEXT(sandbox->id), GB_SQL_TEXT(text)), NULL, err);
}

bool gb_e2b_contexts_list(gb_db *db, const char *run_id, json_t **contexts, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "SELECT context_id, language, directory FROM e2b_contexts WHERE run_id = $1 "
                   "ORDER BY context_id",
                   GB_VALUES(GB_SQL_TEXT(run_id)), &rows, err))
        return false;
    *contexts = json_array();
    for (size_t i = 0; i < gb_rows_count(rows); i++)
        json_array_append_new(
            *contexts, json_pack("{s:s, s:s, s:s}", "id", gb_rows_text(rows, i, 0), "language",
                                 gb_rows_text(rows, i, 1), "cwd", gb_rows_text(rows, i, 2)));
    return true;
}

bool gb_e2b_contexts_add(gb_db *db, const char *run_id, const json_t *context, gb_error *err)
{
    return gb_db_run(db,
                     "INSERT INTO e2b_contexts (run_id, context_id, language, directory) "
                     "VALUES ($1, $2, $3, $4)",
                     GB_VALUES(GB_SQL_TEXT(run_id), GB_SQL_TEXT(gb_member_text(context, "id")),
                               GB_SQL_TEXT(gb_member_text(context, "language")),
                               GB_SQL_TEXT(gb_member_text(context, "cwd"))),
                     NULL, err);
}

bool gb_e2b_contexts_remove(gb_db *db, const char *run_id, const char *context_id, gb_error *err)
{
    return gb_db_run(db, "DELETE FROM e2b_contexts WHERE run_id = $1 AND context_id = $2",
                     GB_VALUES(GB_SQL_TEXT(run_id), GB_SQL_TEXT(context_id)), NULL, err);
}
