/* glovebox token: works on the database itself, since the first token cannot come from the API. */
#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/text.h"
#include "cli/database.h"
#include "cli/verb.h"
#include "config/database_url.h"
#include "db/tokens.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define EXPIRY_SECONDS_MAX (INT64_C(100) * 366 * 24 * 3600)

typedef struct token_options {
    const char *config, *tenant, *name, *expires;
    gb_strings scopes;
    bool e2b;
} token_options;

static bool open_database(const token_options *options, gb_db **db, gb_error *err)
{
    GB_AUTO(gb_config) *config = NULL;
    GB_AUTO_FREE char *url = NULL;
    if (!gb_config_load(options->config, NULL, &config, err) ||
        !gb_read_database_url(config, &url, err))
        return false;
    if (geteuid() != 0 && !url)
        return GB_FAIL(err, GB_FORBIDDEN,
                       "tokens are kept in the server's database: run this as root, on its host");
    if (options->e2b && !config->worker.e2b_listen)
        fputs("glovebox: e2b.listen is not set, so the server does not serve E2B's clients\n",
              stderr);
    else if (config->service.auth_mode != GB_AUTH_TOKEN && !config->worker.e2b_listen)
        fputs("glovebox: auth_mode is dev, so the server does not look at tokens\n", stderr);
    return gb_open_server_database(config, url, db, err);
}

static bool parse_expiry(const char *text, int64_t *expires_at_ms, gb_error *err)
{
    static const struct {
        const char *suffix;
        int64_t seconds;
    } units[] = {{"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}, {"w", 7 * 86400}};
    char *suffix;
    int64_t count = strtoll(text, &suffix, 10);
    for (size_t i = 0; i < GB_COUNT(units); i++)
        if (strcmp(suffix, units[i].suffix) == 0 && count > 0 &&
            count <= EXPIRY_SECONDS_MAX / units[i].seconds) {
            *expires_at_ms = gb_wall_ms() + count * units[i].seconds * 1000;
            return true;
        }
    return GB_FAIL(err, GB_BAD_REQUEST,
                   "--expires takes a number with s, m, h, d or w, such as 90d, up to 100 years");
}

static bool check_tenant(const char *tenant, gb_error *err)
{
    return gb_is_tenant(tenant) ||
           GB_FAIL(err, GB_BAD_REQUEST,
                   "--tenant needs a name of up to 63 lower-case letters, digits, - and _, that "
                   "starts with a letter or a digit");
}

static bool read_request(const token_options *options, gb_token *token, gb_error *err)
{
    if (!check_tenant(options->tenant, err))
        return false;
    GB_SET_STRING(token->tenant_id, options->tenant);
    const char *name = options->name ? options->name : "";
    GB_AUTO_FREE char *printable = gb_printable(name);
    if (strcmp(printable, name) != 0 || !GB_SET_STRING(token->name, name))
        return GB_FAIL(err, GB_BAD_REQUEST, "--name takes up to %d bytes of printable text",
                       GB_TOKEN_NAME_SIZE - 1);
    token->for_e2b = options->e2b;
    token->scopes = options->scopes.count ? 0 : GB_SCOPES_DEFAULT;
    for (size_t i = 0; i < options->scopes.count; i++)
        if (!gb_scopes_parse(options->scopes.items[i], &token->scopes, err))
            return false;
    return !options->expires || parse_expiry(options->expires, &token->expires_at_ms, err);
}

static bool create(gb_invocation *invocation, gb_error *err)
{
    gb_token token = {0};
    char secret[GB_TOKEN_SECRET_SIZE];
    GB_AUTO(gb_db) *db = NULL;
    if (!read_request(invocation->options, &token, err) ||
        !open_database(invocation->options, &db, err) || !gb_token_create(db, &token, secret, err))
        return false;
    puts(secret);
    return true;
}

static bool list(gb_invocation *invocation, gb_error *err)
{
    const token_options *options = invocation->options;
    GB_AUTO(gb_db) *db = NULL;
    GB_AUTO_FREE gb_token *tokens = NULL;
    size_t count;
    if ((options->tenant && !check_tenant(options->tenant, err)) ||
        !open_database(options, &db, err) ||
        !gb_token_list(db, options->tenant, &tokens, &count, err))
        return false;
    int tenant_width = (int)strlen("TENANT"), name_width = (int)strlen("NAME");
    for (size_t i = 0; i < count; i++) {
        tenant_width = GB_MAX(tenant_width, (int)strlen(tokens[i].tenant_id));
        name_width = GB_MAX(name_width, (int)strlen(tokens[i].name));
    }
#define ROW "%-36s  %-*s  %-*s  %-7s  %-24s  %s\n"
    printf(ROW, "ID", tenant_width, "TENANT", name_width, "NAME", "STATE", "EXPIRES", "SCOPES");
    for (const gb_token *token = tokens; token < tokens + count; token++) {
        char time[GB_TIMESTAMP_SIZE];
        GB_AUTO_FREE char *scopes = gb_scopes_format(token->scopes, ",");
        GB_AUTO_FREE char *name = gb_printable(*token->name ? token->name : "-");
        printf(ROW, token->id, tenant_width, token->tenant_id, name_width, name,
               gb_token_state(token),
               token->expires_at_ms ? gb_timestamp(token->expires_at_ms, time) : "never", scopes);
    }
    return true;
}

static bool revoke_one(gb_invocation *invocation, gb_error *err)
{
    GB_AUTO(gb_db) *db = NULL;
    return open_database(invocation->options, &db, err) &&
           gb_token_revoke(db, invocation->operands[0], err);
}

/* Each action takes the first few of these. */
static const gb_option options[] = {
    {"config", GB_OPTION_TEXT, offsetof(token_options, config), "FILE",
     .help = "the server's configuration file"},
    {"tenant", GB_OPTION_TEXT, offsetof(token_options, tenant), "TENANT",
     .help = "the tenant that a token acts for"},
    {"scope", GB_OPTION_STRINGS, offsetof(token_options, scopes), "SCOPE",
     .help = "grant this scope, in place of the default ones"},
    {"name", GB_OPTION_TEXT, offsetof(token_options, name), "NAME",
     .help = "a note of what the token is for"},
    {"expires", GB_OPTION_TEXT, offsetof(token_options, expires), "DURATION",
     .help = "how long it lasts, such as 12h or 90d"},
    {"e2b", GB_OPTION_FLAG, offsetof(token_options, e2b),
     .help = "give it the shape that E2B's clients demand of a key"},
};

static const gb_action actions[] = {
    {"create", .summary = "Make an API token for a tenant, and print it", options,
     GB_COUNT(options), sizeof(token_options), .run = create},
    {"list", .summary = "List API tokens", options, 2, sizeof(token_options), .run = list},
    {"revoke", "TOKEN", "Revoke a token by its id, its name or its value", options, 1,
     sizeof(token_options), 1, 1, .run = revoke_one},
};

const gb_verb gb_verb_token = {actions, GB_COUNT(actions)};
