/* The parts of an artifact store that only the project uses: pushed uploads, checked ranges and
 * scans. It runs in the worker, and trusts neither a sender nor the bytes that come back. */
#ifndef GB_ARTIFACTS_STORE_STORE_H
#define GB_ARTIFACTS_STORE_STORE_H

#include "base/buffer.h"
#include "base/memory.h"

#include <glovebox/artifact.h>

#define GB_DEFAULT_MEDIA_TYPE "application/octet-stream"
#define GB_ARTIFACT_BYTES_MAX (32ULL << 30)

/* Each block has a digest of its own, so that a range can be checked without reading the rest: the
 * first hex digits of its SHA-256. Both numbers are part of the stored format. */
#define GB_ARTIFACT_BLOCK_SIZE ((size_t)1 << 20)
#define GB_BLOCK_DIGEST_LENGTH 32

GB_DEFINE_AUTO(gb_artifact_store)
GB_DEFINE_AUTO(gb_artifact_reader)
GB_DEFINE_AUTO(gb_artifact_writer)

/* Fails with GB_BAD_REQUEST. */
bool gb_artifact_metadata_check(const gb_artifact_metadata *metadata, gb_error *err);

extern const char *const gb_artifact_origin_names[]; /* ends in NULL */

/* GB_ORIGIN_UPLOAD for a name that is none of those. */
gb_artifact_origin gb_artifact_origin_named(const char *name);
bool gb_origin_is_export(gb_artifact_origin origin);

/* Fails with GB_TOO_LARGE over the store's cap. */
bool gb_artifact_size_check(const gb_artifact_store *store, uint64_t size_bytes, gb_error *err);

/* gb_artifact_store_put in steps. After a failure it can only be freed. */
typedef struct gb_artifact_upload gb_artifact_upload;

bool gb_artifact_upload_open(gb_artifact_store *store, const char *artifact_id,
                             const gb_artifact_metadata *metadata, gb_artifact_upload **upload,
                             gb_error *err);
bool gb_artifact_upload_write(gb_artifact_upload *upload, const void *data, size_t size,
                              gb_error *err);
bool gb_artifact_upload_commit(gb_artifact_upload *upload, gb_artifact_ref *ref, gb_error *err);
/* After the commit: every block's digest, joined. */
const char *gb_artifact_upload_blocks(const gb_artifact_upload *upload);
void gb_artifact_upload_free(gb_artifact_upload *upload);
GB_DEFINE_AUTO(gb_artifact_upload)

/* Hands all of a source to `write`. */
bool gb_artifact_pump(const gb_artifact_source *source,
                      bool (*write)(void *context, const void *data, size_t size, gb_error *err),
                      void *context, gb_error *err);

/* A source of the bytes in `*span`, which it uses up. */
typedef struct gb_artifact_span {
    const char *data;
    size_t size;
} gb_artifact_span;
gb_artifact_source gb_artifact_span_source(gb_artifact_span *span);

/* Reads a range that lies inside the artifact. No byte is given before its block has been checked
 * against `blocks`, and the first block is checked here. */
bool gb_artifact_reader_open_range(gb_artifact_store *store, const char *tenant_id,
                                   const gb_artifact_ref *ref, const char *blocks, uint64_t offset,
                                   uint64_t length, gb_artifact_reader **reader, gb_error *err);

/* A writer that hands each artifact to `put`, which gets checked metadata. */
typedef bool gb_artifact_put(void *target, const gb_artifact_source *source,
                             const gb_artifact_metadata *metadata, gb_artifact_ref *ref,
                             gb_error *err);
gb_artifact_writer *gb_artifact_writer_new(gb_artifact_put *put, void *target,
                                           const char *tenant_id, const char *run_id,
                                           gb_artifact_origin origin);

/* gb_artifact_store_delete, which also says whether the object is gone for good. A bucket may only
 * hide it, for a lock or for want of rights, and then later scans visit it again. */
bool gb_artifact_store_erase(gb_artifact_store *store, const char *tenant_id,
                             const char *artifact_id, bool *freed, gb_error *err);

/* Visits every whole or partial object, perhaps twice. `visit` may delete it. */
typedef struct gb_artifact_scan {
    bool (*visit)(void *context, const char *tenant_id, const char *artifact_id, gb_error *err);
    void *context;
    const char *section; /* set by a section, for the store that holds it */
} gb_artifact_scan;
bool gb_artifact_store_scan(gb_artifact_store *store, const gb_artifact_scan *scan, gb_error *err);

/* A store inside `whole`, under a short constant name that starts with a dot. Neither's reads nor
 * scans find the other's objects. Free it first. */
gb_artifact_store *gb_artifact_store_section(gb_artifact_store *whole, const char *prefix);

/* Where an S3 store's keys are kept. The names must outlive the store. */
typedef struct gb_s3_key_files {
    const char *access_key_id, *secret_access_key;
    const char *session_token; /* may be NULL */
    bool (*read)(const char *file, gb_buffer *text, gb_error *err);
} gb_s3_key_files;

/* Has an S3 store, not yet in use, read its keys now and before each request. While they cannot be
 * read, it keeps the last ones. */
bool gb_artifact_store_follow_keys(gb_artifact_store *store, const gb_s3_key_files *files,
                                   gb_error *err);

/* Notes in the store that a catalogue uses it, and counts those that have. */
bool gb_artifact_store_enrol(gb_artifact_store *store, const char *catalog_id, size_t *catalogs,
                             gb_error *err);

#endif
