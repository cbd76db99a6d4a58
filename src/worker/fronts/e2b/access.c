#include "worker/fronts/e2b/access.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/lock.h"
#include "base/secret.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

#define SIGNATURE_PREFIX "v1_"
#define GUESS_COST_MS 100
#define GUESS_BURST 100

/* A signed URL names no sandbox, so each costs a search. Callers share one allowance of wrong ones.
 */
static pthread_mutex_t guesses_lock = PTHREAD_MUTEX_INITIALIZER;
static int64_t guesses_paid_until;

static bool pay_for_guess(void)
{
    GB_LOCKED(&guesses_lock);
    int64_t now = gb_now_ms(), until = GB_MAX(guesses_paid_until, now) + GUESS_COST_MS;
    if (until > now + GUESS_BURST * GUESS_COST_MS)
        return false;
    guesses_paid_until = until;
    return true;
}

static void refund_guess(void)
{
    GB_LOCKED(&guesses_lock);
    guesses_paid_until -= GUESS_COST_MS;
}

static bool check_key(gb_http_request *request, gb_error *err)
{
    const char *key = gb_http_header(request, "X-API-Key");
    gb_token token;
    if (!key)
        return GB_FAIL(err, GB_UNAUTHENTICATED,
                       "set E2B_API_KEY to a key from `glovebox token create --e2b`");
    if (!gb_token_verify(request->worker->db, key, &token, err))
        return false;
    GB_SET_STRING(request->principal.tenant_id, token.tenant_id);
    GB_SET_STRING(request->principal.token_id, token.id);
    request->principal.scopes = token.scopes;
    return true;
}

/* A request for a server in the sandbox must not be mistaken for one of ours. */
static bool check_port(const gb_http_request *request, gb_error *err)
{
    unsigned credential = request->route->credential;
    const char *given = gb_http_header(request, "E2b-Sandbox-Port");
    long ours = credential == GB_E2B_KEY ? 0
                : credential == GB_E2B_ENVD || credential == GB_E2B_SIGNED
                    ? GB_E2B_ENVD_PORT
                    : GB_E2B_INTERPRETER_PORT;
    return !given || strtol(given, NULL, 10) == ours ||
           GB_FAIL(err, GB_BAD_REQUEST,
                   "Glovebox does not serve that E2b-Sandbox-Port here: reach a server in the "
                   "sandbox at the host that getHost gives");
}

static bool check_tokens(gb_http_request *request, gb_e2b_sandbox *sandbox, gb_error *err)
{
    const char *id = gb_http_header(request, "E2b-Sandbox-Id");
    const char *access = gb_http_header(request, "X-Access-Token");
    const char *traffic = request->route->credential == GB_E2B_CONTEXTS
                              ? gb_http_header(request, "E2B-Traffic-Access-Token")
                              : NULL;
    if (!id || (!access && !traffic))
        return GB_FAIL(err, GB_UNAUTHENTICATED, "send E2b-Sandbox-Id, and the sandbox's token");
    if (!gb_e2b_read(request->worker->db, NULL, GB_E2B_BY_ID, id, sandbox, err)) {
        if (err->status == GB_NOT_FOUND)
            err->status = GB_RUN_NOT_ACTIVE;
        return false;
    }
    return gb_is_secret(access, sandbox->access_token) ||
           gb_is_secret(traffic, sandbox->traffic_token) ||
           GB_FAIL(err, GB_UNAUTHENTICATED, "that is not the sandbox's token");
}

static void sign(const gb_http_request *request, const char *token, char hex[GB_SHA256_SIZE])
{
    const char *path = gb_member_text(request->query, "path");
    const char *user = gb_member_text(request->query, "username");
    const json_t *expiry = json_object_get(request->query, "signature_expiration");
    GB_AUTO_BUFFER text = {0};
    gb_buffer_printf(&text, "%s:%s:%s:%s", path ? path : "",
                     strcmp(request->route->method, "GET") == 0 ? "read" : "write",
                     user ? user : "", token);
    if (expiry)
        gb_buffer_printf(&text, ":%" JSON_INTEGER_FORMAT, json_integer_value(expiry));
    gb_sha256(text.data, text.length, hex);
}

/* Leaves `id` empty if no sandbox's token made the signature. */
static bool find_signer(const gb_http_request *request, const char *signature,
                        char id[GB_E2B_SECRET_SIZE], gb_error *err)
{
    GB_AUTO_BUFFER digest = {0};
    GB_AUTO(gb_rows) *rows = NULL;
    char given[GB_SHA256_SIZE], made[GB_SHA256_SIZE];
    size_t skipped = strlen(SIGNATURE_PREFIX);
    if (!gb_starts_with(signature, SIGNATURE_PREFIX) ||
        !gb_decode_base64(signature + skipped, strlen(signature) - skipped, &digest) ||
        digest.length != GB_SHA256_SIZE / 2)
        return true;
    gb_hex(digest.data, digest.length, given);
    if (!gb_e2b_read_tokens(request->worker->db, &rows, err))
        return false;
    for (size_t i = 0; !*id && i < gb_rows_count(rows); i++) {
        sign(request, gb_rows_text(rows, i, 1), made);
        if (gb_is_secret(given, made))
            gb_set_string(id, GB_E2B_SECRET_SIZE, gb_rows_text(rows, i, 0));
    }
    return true;
}

static bool check_signature(gb_http_request *request, const char *signature,
                            gb_e2b_sandbox *sandbox, gb_error *err)
{
    const json_t *expiry = json_object_get(request->query, "signature_expiration");
    char id[GB_E2B_SECRET_SIZE] = "";
    if (expiry && json_integer_value(expiry) < gb_wall_ms() / 1000)
        return GB_FAIL(err, GB_UNAUTHENTICATED, "signature is already expired");
    /* Otherwise the signed text of one path could be read as a write to another. */
    const char *user = gb_member_text(request->query, "username");
    if (user && strchr(user, ':'))
        return GB_FAIL(err, GB_UNAUTHENTICATED, "a signed URL's username cannot hold a colon");
    if (!pay_for_guess()) {
        gb_error_set(err, GB_EXECUTION_UNAVAILABLE,
                     "too many wrong signatures have come: try again");
        return gb_quotas_count_refusal(request->worker->quotas, "signatures");
    }
    if (!find_signer(request, signature, id, err))
        return false;
    if (!*id)
        return GB_FAIL(err, GB_UNAUTHENTICATED, "no running sandbox has signed this URL");
    refund_guess();
    return gb_e2b_read(request->worker->db, NULL, GB_E2B_BY_ID, id, sandbox, err);
}

bool gb_e2b_authenticate(gb_http_request *request, gb_error *err)
{
    unsigned credential = request->route->credential;
    if (!check_port(request, err))
        return false;
    if (credential == GB_E2B_KEY)
        return check_key(request, err);
    gb_e2b_context *context = request->context = gb_alloc(sizeof *context);
    gb_e2b_sandbox *sandbox = &context->sandbox;
    context->deadline = GB_NEVER;
    const char *signature =
        credential == GB_E2B_SIGNED ? gb_member_text(request->query, "signature") : NULL;
    if (!(signature ? check_signature(request, signature, sandbox, err)
                    : check_tokens(request, sandbox, err)))
        return false;
    if (sandbox->state == GB_E2B_ENDED)
        return GB_FAIL(err, GB_RUN_NOT_ACTIVE, "the sandbox has ended");
    if (!sandbox->token_is_valid)
        return GB_FAIL(err, GB_UNAUTHENTICATED,
                       "the key that made the sandbox is revoked or has expired: connect to the "
                       "sandbox with another");
    request->principal = gb_e2b_owner(sandbox);
    return true;
}

void gb_e2b_context_free(void *context)
{
    gb_e2b_sandbox_release(&((gb_e2b_context *)context)->sandbox);
    free(context);
}

gb_e2b_sandbox *gb_e2b_sandbox_of(const gb_http_request *request)
{
    return &((gb_e2b_context *)request->context)->sandbox;
}

bool gb_e2b_caller(gb_http_request *request, gb_caller *caller, gb_error *err)
{
    gb_e2b_sandbox *sandbox = gb_e2b_sandbox_of(request);
    if (!gb_http_caller(request, caller, err))
        return false;
    caller->run_id = sandbox->run_id;
    return gb_e2b_wake(request->worker, caller->cancel, sandbox, err);
}
