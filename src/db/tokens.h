/* API tokens and their scopes, for the worker and for `glovebox token`. Only a token's SHA-256 is
 * stored, which is enough because a token is 256 random bits. */
#ifndef GB_DB_TOKENS_H
#define GB_DB_TOKENS_H

#include "db/db.h"

#define GB_DATABASE_FILE "glovebox.db" /* in the worker's directory */
#define GB_TOKEN_SECRET_SIZE 69
#define GB_TOKEN_NAME_SIZE 129

typedef enum gb_scope {
    GB_SCOPE_SANDBOX_EXECUTE = 1 << 0,
    GB_SCOPE_WORKSPACE_READ = 1 << 1,
    GB_SCOPE_WORKSPACE_WRITE = 1 << 2,
    GB_SCOPE_ARTIFACT_READ = 1 << 3,
    GB_SCOPE_ARTIFACT_WRITE = 1 << 4,
    GB_SCOPE_HTTP_FETCH = 1 << 5,
    GB_SCOPE_APPROVE = 1 << 6,
    GB_SCOPE_OPERATOR = 1 << 7,
    GB_SCOPE_MCP_CONFIGURE = 1 << 8,
    GB_SCOPE_METRICS = 1 << 9,
} gb_scope;

#define GB_SCOPES_DEFAULT (GB_SCOPE_APPROVE - 1U)
#define GB_SCOPES_ALL (2U * GB_SCOPE_METRICS - 1)

/* Names with commas between, and back; free() the text. Parsing adds to `scopes`. */
bool gb_scopes_parse(const char *names, unsigned *scopes, gb_error *err);
char *gb_scopes_format(unsigned scopes, const char *separator);

/* Times are milliseconds since the Unix epoch, and 0 means never. */
typedef struct gb_token {
    char id[GB_ID_SIZE];
    char tenant_id[GB_ID_SIZE];
    char name[GB_TOKEN_NAME_SIZE];
    unsigned scopes;
    int64_t created_at_ms;
    int64_t expires_at_ms;
    int64_t revoked_at_ms;
    bool for_e2b; /* to make one whose secret has the shape that E2B's clients demand */
} gb_token;

/* "valid", "expired" or "revoked". */
const char *gb_token_state(const gb_token *token);

/* Takes the tenant, name, scopes and expiry from `token`, and fills in the rest. */
bool gb_token_create(gb_db *db, gb_token *token, char secret[GB_TOKEN_SECRET_SIZE], gb_error *err);

/* GB_UNAUTHENTICATED for a secret that is unknown, expired or revoked. */
bool gb_token_verify(gb_db *db, const char *secret, gb_token *token, gb_error *err);

/* Oldest first; free() the array. A NULL tenant lists all. */
bool gb_token_list(gb_db *db, const char *tenant_id, gb_token **tokens, size_t *count,
                   gb_error *err);

/* `which` is an id or its start or end, a secret, or a name that only one unrevoked token has. */
bool gb_token_revoke(gb_db *db, const char *which, gb_error *err);

#endif
