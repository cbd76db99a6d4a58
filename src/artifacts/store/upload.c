/* Bytes on their way in: counted, hashed, and committed only if they are what the sender meant. */
#include "artifacts/store/adapter.h"
#include "artifacts/store/checksums.h"
#include "base/error.h"

#include <inttypes.h>
#include <string.h>

struct gb_artifact_upload {
    gb_artifact_store *store;
    gb_object_sink *sink;
    gb_artifact_ref ref;
    uint64_t expected_size;
    char expected_sha256[GB_SHA256_SIZE];
    gb_checksums *checksums;
};

bool gb_artifact_upload_open(gb_artifact_store *store, const char *artifact_id,
                             const gb_artifact_metadata *metadata, gb_artifact_upload **upload,
                             gb_error *err)
{
    gb_storage_key key;
    gb_object_sink *sink = NULL;
    if (!gb_artifact_metadata_check(metadata, err) ||
        !gb_artifact_size_check(store, metadata->size_bytes, err) ||
        !gb_derive_key(metadata->tenant_id, artifact_id, &key, err) ||
        !store->methods->create(store, &key, &sink, err))
        return false;
    gb_artifact_upload *made = gb_alloc(sizeof *made);
    *made = (gb_artifact_upload){.store = store,
                                 .sink = sink,
                                 .expected_size = metadata->size_bytes,
                                 .checksums = gb_checksums_new()};
    GB_SET_STRING(made->expected_sha256, metadata->sha256 ? metadata->sha256 : "");
    GB_SET_STRING(made->ref.artifact_id, artifact_id);
    GB_SET_STRING(made->ref.media_type,
                  metadata->media_type ? metadata->media_type : GB_DEFAULT_MEDIA_TYPE);
    *upload = made;
    return true;
}

static bool wrong_size(const gb_artifact_upload *upload, gb_error *err)
{
    return GB_FAIL(err, GB_ARTIFACT_INTEGRITY,
                   "nothing was stored, because the content is not the %" PRIu64
                   " bytes announced: it changed or was cut on the way, so send it again",
                   upload->expected_size);
}

bool gb_artifact_upload_write(gb_artifact_upload *upload, const void *data, size_t size,
                              gb_error *err)
{
    uint64_t total = upload->ref.size_bytes + size;
    if (upload->expected_size && total > upload->expected_size)
        return wrong_size(upload, err);
    if (!gb_artifact_size_check(upload->store, total, err))
        return false;
    gb_checksums_add(upload->checksums, data, size);
    upload->ref.size_bytes = total;
    return upload->sink->write(upload->sink, data, size, err);
}

bool gb_artifact_upload_commit(gb_artifact_upload *upload, gb_artifact_ref *ref, gb_error *err)
{
    if (upload->ref.size_bytes < upload->expected_size)
        return wrong_size(upload, err);
    gb_checksums_finish(upload->checksums, upload->ref.sha256);
    if (*upload->expected_sha256 && strcmp(upload->expected_sha256, upload->ref.sha256) != 0)
        return GB_FAIL(err, GB_ARTIFACT_INTEGRITY,
                       "nothing was stored, because the content's SHA-256 is %s and not %s: it "
                       "changed on the way, so send it again once nothing is writing to it",
                       upload->ref.sha256, upload->expected_sha256);
    if (!upload->sink->commit(upload->sink, err))
        return false;
    *ref = upload->ref;
    return true;
}

const char *gb_artifact_upload_blocks(const gb_artifact_upload *upload)
{
    return gb_checksums_blocks(upload->checksums);
}

void gb_artifact_upload_free(gb_artifact_upload *upload)
{
    if (!upload)
        return;
    upload->sink->free(upload->sink);
    gb_checksums_free(upload->checksums);
    free(upload);
}
