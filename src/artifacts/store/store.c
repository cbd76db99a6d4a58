/* What every kind of store does alike, but for uploads and reads. */
#include "artifacts/store/adapter.h"
#include "base/error.h"
#include "base/id.h"

#include <inttypes.h>
#include <string.h>

#define DEFAULT_MAX_BYTES (512ULL << 20)
#define PUMP_SIZE ((size_t)256 << 10)

bool gb_settle_max_bytes(uint64_t *max_bytes, gb_error *err)
{
    if (*max_bytes == 0)
        *max_bytes = DEFAULT_MAX_BYTES;
    return *max_bytes <= GB_ARTIFACT_BYTES_MAX ||
           GB_FAIL(err, GB_CONFIGURATION, "max_bytes can be at most 32 GiB");
}

bool gb_artifact_size_check(const gb_artifact_store *store, uint64_t size_bytes, gb_error *err)
{
    return size_bytes <= store->max_bytes ||
           GB_FAIL(err, GB_TOO_LARGE,
                   "an artifact can hold at most %" PRIu64 " bytes (artifacts.max_bytes): "
                   "compress or split it",
                   store->max_bytes);
}

bool gb_derive_key(const char *tenant_id, const char *artifact_id, gb_storage_key *key,
                   gb_error *err)
{
    *key = gb_artifact_key(tenant_id, artifact_id);
    return *key->text || GB_FAIL(err, GB_BAD_REQUEST, "the tenant or the artifact id is malformed");
}

static bool read_span(void *context, void *data, size_t capacity, size_t *got, gb_error *err)
{
    (void)err;
    gb_artifact_span *span = context;
    *got = GB_MIN(capacity, span->size);
    if (*got > 0) {
        memcpy(data, span->data, *got);
        span->data += *got;
        span->size -= *got;
    }
    return true;
}

gb_artifact_source gb_artifact_span_source(gb_artifact_span *span)
{
    return GB_INIT(gb_artifact_source, .read = read_span, .context = span,
                   .size_bytes = span->size);
}

bool gb_artifact_pump(const gb_artifact_source *source,
                      bool (*write)(void *context, const void *data, size_t size, gb_error *err),
                      void *context, gb_error *err)
{
    if (!source->read)
        return GB_FAIL(err, GB_BAD_REQUEST, "the source has no read function");
    GB_AUTO_FREE char *chunk = gb_resize(NULL, PUMP_SIZE, 1);
    for (size_t got = 0; source->read(source->context, chunk, PUMP_SIZE, &got, err);) {
        if (got == 0)
            return true;
        if (!write(context, chunk, got, err))
            return false;
    }
    return false;
}

static bool write_upload(void *upload, const void *data, size_t size, gb_error *err)
{
    return gb_artifact_upload_write(upload, data, size, err);
}

bool gb_artifact_store_put(gb_artifact_store *store, const gb_artifact_source *source,
                           const gb_artifact_metadata *metadata, gb_artifact_ref *ref,
                           gb_error *err)
{
    gb_artifact_source stream;
    gb_artifact_metadata about;
    if (!gb_read_sized(&stream, sizeof stream, source, err) ||
        !gb_read_sized(&about, sizeof about, metadata, err))
        return false;
    about.size_bytes = about.size_bytes ? about.size_bytes : stream.size_bytes;
    about.sha256 = about.sha256 ? about.sha256 : stream.sha256;
    char artifact_id[GB_ID_SIZE];
    gb_new_id(artifact_id);
    GB_AUTO(gb_artifact_upload) *upload = NULL;
    return gb_artifact_upload_open(store, artifact_id, &about, &upload, err) &&
           gb_artifact_pump(&stream, write_upload, upload, err) &&
           gb_artifact_upload_commit(upload, ref, err);
}

bool gb_artifact_store_erase(gb_artifact_store *store, const char *tenant_id,
                             const char *artifact_id, bool *freed, gb_error *err)
{
    gb_storage_key key;
    return gb_derive_key(tenant_id, artifact_id, &key, err) &&
           store->methods->remove(store, &key, freed, err);
}

bool gb_artifact_store_delete(gb_artifact_store *store, const char *tenant_id,
                              const char *artifact_id, gb_error *err)
{
    bool freed;
    return gb_artifact_store_erase(store, tenant_id, artifact_id, &freed, err);
}

bool gb_scan_offer(const gb_artifact_scan *scan, const char *name, gb_error *err)
{
    if (scan->section) {
        size_t length = strlen(scan->section);
        if (strncmp(name, scan->section, length) != 0 || name[length] != '/')
            return true;
        name += length + 1;
    }
    GB_AUTO_FREE char *tenant_id = gb_copy_bytes(name, strcspn(name, "/"));
    const char *slash = strrchr(name, '/');
    if (!slash || strcmp(gb_artifact_key(tenant_id, slash + 1).text, name) != 0)
        return true;
    return scan->visit(scan->context, tenant_id, slash + 1, err);
}

bool gb_artifact_store_scan(gb_artifact_store *store, const gb_artifact_scan *scan, gb_error *err)
{
    return store->methods->scan(store, scan, err);
}

bool gb_artifact_store_enrol(gb_artifact_store *store, const char *catalog_id, size_t *catalogs,
                             gb_error *err)
{
    if (!gb_is_id(catalog_id))
        return GB_FAIL(err, GB_INTERNAL, "the catalogue's id is malformed");
    return store->methods->enrol(store, catalog_id, catalogs, err);
}

void gb_artifact_store_free(gb_artifact_store *store)
{
    if (store)
        store->methods->free(store);
}
