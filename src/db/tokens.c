#include "db/tokens.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/id.h"
#include "base/text.h"

#include <string.h>

#define PREFIX "gbx_"
#define E2B_PREFIX "e2b_"
#define SHORT_ID_MIN 8
#define SELECT_TOKENS                                                                              \
    "SELECT token_id, tenant_id, COALESCE(name, ''), scopes, created_at, expires_at, revoked_at "  \
    "FROM tokens "

/* In the order of the bits. */
static const char *const scope_names[] = {
    "sandbox.execute", "workspace.read", "workspace.write", "artifact.read", "artifact.write",
    "http.fetch",      "approve",        "operator",        "mcp.configure", "metrics",
};

char *gb_scopes_format(unsigned scopes, const char *separator)
{
    GB_AUTO_BUFFER text = {0};
    for (size_t i = 0; i < GB_COUNT(scope_names); i++)
        if (scopes & 1U << i)
            gb_buffer_printf(&text, "%s%s", text.length ? separator : "", scope_names[i]);
    return gb_buffer_take(&text);
}

bool gb_scopes_parse(const char *names, unsigned *scopes, gb_error *err)
{
    GB_AUTO_FREE char *copy = gb_copy_string(names);
    unsigned found = 0;
    for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
        size_t i = 0;
        while (i < GB_COUNT(scope_names) && strcmp(name, scope_names[i]) != 0)
            i++;
        if (i == GB_COUNT(scope_names)) {
            GB_AUTO_FREE char *known = gb_scopes_format(GB_SCOPES_ALL, ", ");
            return GB_FAIL(err, GB_BAD_REQUEST, "there is no scope \"%s\": choose from %s", name,
                           known);
        }
        found |= 1U << i;
    }
    *scopes |= found;
    return true;
}

static bool read_token(const gb_rows *rows, size_t row, gb_token *token, gb_error *err)
{
    *token = (gb_token){.created_at_ms = gb_rows_number(rows, row, 4),
                        .expires_at_ms = gb_rows_number(rows, row, 5),
                        .revoked_at_ms = gb_rows_number(rows, row, 6)};
    GB_SET_STRING(token->id, gb_rows_text(rows, row, 0));
    GB_SET_STRING(token->tenant_id, gb_rows_text(rows, row, 1));
    GB_SET_STRING(token->name, gb_rows_text(rows, row, 2));
    return gb_scopes_parse(gb_rows_text(rows, row, 3), &token->scopes, err);
}

const char *gb_token_state(const gb_token *token)
{
    if (token->revoked_at_ms)
        return "revoked";
    return token->expires_at_ms && token->expires_at_ms <= gb_wall_ms() ? "expired" : "valid";
}

typedef struct statement {
    const char *sql;
    const gb_value *values;
} statement;

static bool run_statement(gb_db *tx, void *context, gb_error *err)
{
    const statement *change = context;
    return gb_db_run(tx, change->sql, change->values, NULL, err);
}

/* A revoked token must stay revoked after a loss of power. */
static bool run_synced(gb_db *db, const char *sql, const gb_value *values, gb_error *err)
{
    return gb_db_transact(db, "tokens", GB_DB_SYNCED, run_statement, &(statement){sql, values},
                          err);
}

bool gb_token_create(gb_db *db, gb_token *token, char secret[GB_TOKEN_SECRET_SIZE], gb_error *err)
{
    unsigned char bits[32];
    char digest[GB_SHA256_SIZE];
    gb_random(bits, sizeof bits);
    gb_hex(bits, sizeof bits, stpcpy(secret, token->for_e2b ? E2B_PREFIX : PREFIX));
    gb_sha256(secret, strlen(secret), digest);
    gb_new_id(token->id);
    token->created_at_ms = gb_wall_ms();
    GB_AUTO_FREE char *scopes = gb_scopes_format(token->scopes, ",");
    return run_synced(
        db,
        "INSERT INTO tokens (token_id, sha256, tenant_id, name, scopes, created_at, expires_at) "
        "VALUES ($1, $2, $3, $4, $5, $6, $7)",
        GB_VALUES(GB_SQL_TEXT(token->id), GB_SQL_TEXT(digest), GB_SQL_TEXT(token->tenant_id),
                  GB_SQL_TEXT(*token->name ? token->name : NULL), GB_SQL_TEXT(scopes),
                  GB_SQL_NUMBER(token->created_at_ms),
                  token->expires_at_ms ? GB_SQL_NUMBER(token->expires_at_ms) : GB_SQL_NULL),
        err);
}

bool gb_token_verify(gb_db *db, const char *secret, gb_token *token, gb_error *err)
{
    char digest[GB_SHA256_SIZE];
    gb_sha256(secret, strlen(secret), digest);
    GB_DB_URGENTLY_FOR(digest); /* the tenant is not known yet */
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db, SELECT_TOKENS "WHERE sha256 = $1", GB_VALUES(GB_SQL_TEXT(digest)), &rows,
                   err))
        return false;
    gb_token found = {0};
    if (gb_rows_count(rows) && !read_token(rows, 0, &found, err))
        return false;
    const char *state = *found.id ? gb_token_state(&found) : "unknown";
    if (strcmp(state, "valid") != 0)
        return GB_FAIL(err, GB_UNAUTHENTICATED,
                       "the token is %s: the operator makes one with `glovebox token create`",
                       state);
    *token = found;
    return true;
}

bool gb_token_list(gb_db *db, const char *tenant_id, gb_token **tokens, size_t *count,
                   gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db, SELECT_TOKENS "WHERE tenant_id = COALESCE($1, tenant_id) ORDER BY token_id",
                   GB_VALUES(GB_SQL_TEXT(tenant_id)), &rows, err))
        return false;
    GB_AUTO_FREE gb_token *all = gb_resize(NULL, gb_rows_count(rows) + 1, sizeof *all);
    for (size_t i = 0; i < gb_rows_count(rows); i++)
        if (!read_token(rows, i, &all[i], err))
            return false;
    *tokens = GB_TAKE(all);
    *count = gb_rows_count(rows);
    return true;
}

bool gb_token_revoke(gb_db *db, const char *which, gb_error *err)
{
    char digest[GB_SHA256_SIZE];
    gb_sha256(which, strlen(which), digest);
    GB_AUTO_FREE char *text = gb_escape_name(which);
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   SELECT_TOKENS
                   "WHERE token_id = $1 OR sha256 = $2 OR (name = $1 AND revoked_at IS NULL)",
                   GB_VALUES(GB_SQL_TEXT(text), GB_SQL_TEXT(digest)), &rows, err))
        return false;
    size_t length = strspn(which, "0123456789abcdef-");
    if (gb_rows_count(rows) == 0 && length >= SHORT_ID_MIN && !which[length]) {
        gb_rows_free(GB_TAKE(rows));
        if (!gb_db_run(db, SELECT_TOKENS "WHERE token_id LIKE $1 || '%' OR token_id LIKE '%' || $1",
                       GB_VALUES(GB_SQL_TEXT(which)), &rows, err))
            return false;
    }
    if (gb_rows_count(rows) != 1)
        return GB_FAIL(err, GB_NOT_FOUND, "%s: give an id from `glovebox token list`",
                       gb_rows_count(rows) ? "several tokens have that name, or such an id"
                                           : "there is no such token");
    return run_synced(
        db, "UPDATE tokens SET revoked_at = $2 WHERE token_id = $1 AND revoked_at IS NULL",
        GB_VALUES(GB_SQL_TEXT(gb_rows_text(rows, 0, 0)), GB_SQL_NUMBER(gb_wall_ms())), err);
}
