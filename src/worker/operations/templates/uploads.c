#include "worker/operations/templates/uploads.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/id.h"
#include "base/log.h"
#include "base/secret.h"
#include "worker/common/quotas.h"
#include "worker/common/times.h"

#include <gnutls/crypto.h>
#include <gnutls/gnutls.h>
#include <inttypes.h>
#include <string.h>

#define PERMIT_MS (3600 * 1000)
#define UPLOAD_BYTES_MAX (UINT64_C(1) << 30)
#define UPLOADS_MAX 10000 /* of one tenant in a day */

static const gb_metric uploaded = {"glovebox_template_upload_bytes_total", GB_COUNTER,
                                   .help = "Bytes of the files that were sent for templates."};

const gb_field gb_upload_permit_fields[] = {
    {"nonce", GB_STRING, .optional = true, .maximum = GB_ID_SIZE - 1},
    {"issuer", GB_STRING, .about = "The id of the token that asked.", .optional = true,
     .maximum = GB_ID_SIZE - 1},
    {"expires", GB_INTEGER, .optional = true},
    {"signature", GB_STRING, .optional = true, .maximum = GB_SHA256_SIZE - 1},
    {0},
};

struct gb_upload {
    gb_worker *worker;
    char nonce[GB_ID_SIZE];
    gb_intake *intake;
    gb_slot slot;
    uint64_t size_bytes;
};

static void sign(const char *secret, const char *hash, const json_t *permit,
                 char signature[GB_SHA256_SIZE])
{
    json_auto_t *terms = json_pack(
        "[s?, O?, O?, O?]", gb_is_sha256(hash) ? hash : NULL, json_object_get(permit, "nonce"),
        json_object_get(permit, "issuer"), json_object_get(permit, "expires"));
    GB_AUTO_BUFFER text = {0};
    unsigned char code[GB_SHA256_SIZE / 2];
    gb_json_append(&text, terms);
    if (gnutls_hmac_fast(GNUTLS_MAC_SHA256, secret, strlen(secret), text.data, text.length, code))
        abort();
    gb_hex(code, sizeof code, signature);
}

/* A row of the tenant and the secret. */
static bool read_secret(gb_db *db, const char *template_id, gb_rows **rows, gb_error *err)
{
    return gb_db_run(db, "SELECT tenant_id, secret FROM templates WHERE template_id = $1",
                     GB_VALUES(GB_SQL_TEXT(gb_is_id(template_id) ? template_id : "")), rows, err) &&
           (gb_rows_count(*rows) ||
            GB_FAIL(err, GB_UNAUTHENTICATED, "this upload URL is not valid: ask for a new one"));
}

bool gb_upload_find(gb_worker *worker, const char *tenant_id, const char *hash,
                    gb_artifact *artifact, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(worker->db,
                   "SELECT artifact_id FROM template_uploads WHERE tenant_id = $1 AND "
                   "files_hash = $2 AND artifact_id IS NOT NULL ORDER BY created_at DESC LIMIT 1",
                   GB_VALUES(GB_SQL_TEXT(tenant_id), GB_SQL_TEXT(hash)), &rows, err))
        return false;
    if (!gb_rows_count(rows))
        return GB_FAIL(err, GB_NOT_FOUND, "its files have not been uploaded");
    return gb_artifacts_find(worker->artifacts, tenant_id, gb_rows_text(rows, 0, 0), artifact,
                             err) ||
           GB_WRAP(err, "its uploaded files");
}

bool gb_upload_permit(gb_worker *worker, const gb_principal *principal, const gb_template *template,
                      const char *hash, bool *present, char **query, gb_error *err)
{
    GB_DB_FOR(principal->tenant_id);
    GB_AUTO(gb_rows) *rows = NULL;
    gb_artifact earlier;
    if (!gb_is_sha256(hash))
        return GB_FAIL(err, GB_BAD_REQUEST, "the files' hash must be 64 lower-case hex digits");
    bool found = gb_upload_find(worker, principal->tenant_id, hash, &earlier, err);
    if ((!found && err->status != GB_NOT_FOUND) ||
        !read_secret(worker->db, template->id, &rows, err))
        return false;
    /* It must outlast the build that is about to start. */
    int64_t now_ms = gb_wall_ms(), needed_until_ms = now_ms + GB_DAY_MS / 4;
    *present = found && earlier.created_at_ms + GB_DAY_MS > needed_until_ms &&
               (!earlier.expires_at_ms || earlier.expires_at_ms > needed_until_ms);

    char nonce[GB_ID_SIZE], signature[GB_SHA256_SIZE];
    gb_new_id(nonce);
    json_auto_t *permit = json_pack("{s:s, s:s, s:I}", "nonce", nonce, "issuer",
                                    principal->token_id, "expires", (json_int_t)now_ms + PERMIT_MS);
    sign(gb_rows_text(rows, 0, 1), hash, permit, signature);
    *query = gb_format("nonce=%s&issuer=%s&expires=%" PRId64 "&signature=%s", nonce,
                       principal->token_id, now_ms + PERMIT_MS, signature);
    return true;
}

bool gb_upload_authenticate(gb_worker *worker, const char *template_id, const char *hash,
                            const json_t *query, gb_principal *principal, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!read_secret(worker->db, template_id, &rows, err))
        return false;
    const char *tenant_id = gb_rows_text(rows, 0, 0), *given = gb_member_text(query, "signature");
    if (!gb_quotas_has_record(worker->quotas, tenant_id, GB_RECORD_WRONG_UPLOAD_URL)) {
        gb_error_set(err, GB_EXECUTION_UNAVAILABLE,
                     "too many wrong upload URLs were tried: wait a few seconds");
        return gb_quotas_count_refusal(worker->quotas, "wrong_upload_urls");
    }
    char signature[GB_SHA256_SIZE];
    sign(gb_rows_text(rows, 0, 1), hash, query, signature);
    if (!gb_is_secret(given, signature)) {
        gb_quotas_take_record(worker->quotas, tenant_id, GB_RECORD_WRONG_UPLOAD_URL);
        return GB_FAIL(err, GB_UNAUTHENTICATED, "this upload URL is not valid: ask for a new one");
    }
    if ((int64_t)gb_member_number(query, "expires", 0) < gb_wall_ms())
        return GB_FAIL(err, GB_UNAUTHENTICATED, "this upload URL has expired: ask for a new one");
    *principal = (gb_principal){.scopes = 0};
    GB_SET_STRING(principal->tenant_id, tenant_id);
    GB_SET_STRING(principal->token_id, gb_member_text(query, "issuer"));
    return true;
}

static bool check_size(uint64_t size_bytes, gb_error *err)
{
    return size_bytes <= UPLOAD_BYTES_MAX ||
           GB_FAIL(err, GB_TOO_LARGE, "the files of one COPY may take 1 GiB: split it");
}

static bool use_up(gb_db *db, const char *tenant_id, const char *hash, const char *nonce,
                   gb_error *err)
{
    GB_AUTO(gb_rows) *count = NULL;
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db, "SELECT COUNT(*) FROM template_uploads WHERE tenant_id = $1",
                   GB_VALUES(GB_SQL_TEXT(tenant_id)), &count, err))
        return false;
    if (gb_rows_number(count, 0, 0) >= UPLOADS_MAX)
        return GB_FAIL(err, GB_QUOTA_EXCEEDED, "a tenant may upload for %d COPY steps in a day",
                       UPLOADS_MAX);
    return gb_db_run(db,
                     "INSERT INTO template_uploads (nonce, tenant_id, files_hash, created_at) "
                     "VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING nonce",
                     GB_VALUES(GB_SQL_TEXT(nonce), GB_SQL_TEXT(tenant_id), GB_SQL_TEXT(hash),
                               GB_SQL_NUMBER(gb_wall_ms())),
                     &rows, err) &&
           (gb_rows_count(rows) ||
            GB_FAIL(err, GB_UNAUTHENTICATED, "this upload URL has been used: ask for a new one"));
}

bool gb_upload_open(gb_worker *worker, const gb_principal *principal, const char *hash,
                    const json_t *query, uint64_t size_bytes, gb_upload **upload, gb_error *err)
{
    GB_DB_FOR(principal->tenant_id);
    gb_artifact_metadata metadata =
        GB_INIT(gb_artifact_metadata, .tenant_id = principal->tenant_id, .origin = GB_ORIGIN_UPLOAD,
                .filename = "template-files.tar", .size_bytes = size_bytes,
                .trust = GB_TRUST_EXTERNAL_UNTRUSTED);
    GB_AUTO_FREE gb_upload *made = gb_alloc(sizeof *made);
    GB_AUTO_SLOT slot = {0};
    made->worker = worker;
    GB_SET_STRING(made->nonce, gb_member_text(query, "nonce"));
    if (!check_size(size_bytes, err) ||
        !gb_quotas_take_slot(worker->quotas, principal->tenant_id, GB_WORK_TRANSFER, NULL, &slot,
                             err) ||
        !use_up(worker->db, principal->tenant_id, hash, made->nonce, err) ||
        !gb_intake_open(worker->artifacts, &metadata, &made->intake, err))
        return false;
    GB_LOG(GB_INFO, "template.upload", GB_TEXT("tenant", principal->tenant_id),
           GB_TEXT("files_hash", hash), GB_TEXT("token", principal->token_id));
    made->slot = slot;
    slot = (gb_slot){0};
    *upload = GB_TAKE(made);
    return true;
}

bool gb_upload_write(gb_upload *upload, const char *data, size_t size, gb_error *err)
{
    upload->size_bytes += size;
    return check_size(upload->size_bytes, err) && gb_intake_write(upload->intake, data, size, err);
}

bool gb_upload_commit(gb_upload *upload, gb_error *err)
{
    gb_artifact_ref ref;
    if (!gb_intake_commit(upload->intake, &ref, err))
        return false;
    gb_metric_add(upload->worker->metrics, &uploaded, NULL, (double)upload->size_bytes);
    return gb_db_run(
        upload->worker->db, "UPDATE template_uploads SET artifact_id = $2 WHERE nonce = $1",
        GB_VALUES(GB_SQL_TEXT(upload->nonce), GB_SQL_TEXT(ref.artifact_id)), NULL, err);
}

void gb_upload_free(gb_upload *upload)
{
    gb_intake_free(upload->intake);
    gb_slot_release(&upload->slot);
    free(upload);
}

bool gb_uploads_expire(gb_db *db, gb_error *err)
{
    return gb_db_run(db, "DELETE FROM template_uploads WHERE created_at < $1",
                     GB_VALUES(GB_SQL_NUMBER(gb_wall_ms() - GB_DAY_MS)), NULL, err);
}
