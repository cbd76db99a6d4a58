/* The artifact ports: checksummed bytes that outlive a sandbox.
 *
 * A store holds bytes by key, and may be used from several threads. It authorizes nobody: whoever
 * knows a tenant and a reference gets the bytes. A writer is the narrow capability that a tool is
 * handed. A store that cannot be reached fails with GB_STORE_UNAVAILABLE, and a full one with
 * GB_QUOTA_EXCEEDED. */
#ifndef GLOVEBOX_ARTIFACT_H
#define GLOVEBOX_ARTIFACT_H

#include <glovebox/error.h>

#define GB_FILENAME_SIZE 1025  /* with its NUL */
#define GB_MEDIA_TYPE_SIZE 256 /* with its NUL */

typedef struct gb_artifact_store gb_artifact_store;
typedef struct gb_artifact_reader gb_artifact_reader;
typedef struct gb_artifact_writer gb_artifact_writer;

typedef enum gb_artifact_origin {
    GB_ORIGIN_SANDBOX_EXPORT,
    GB_ORIGIN_TOOL_OUTPUT,
    GB_ORIGIN_MODEL_OUTPUT,
    GB_ORIGIN_UPLOAD,
    GB_ORIGIN_TRAJECTORY_EXPORT,
    GB_ORIGIN_KNOWLEDGE_SOURCE,
} gb_artifact_origin;

/* What travels. It tells no tenant, filename or path. */
typedef struct gb_artifact_ref {
    char artifact_id[GB_ID_SIZE]; /* a UUIDv7 */
    char sha256[GB_SHA256_SIZE];
    uint64_t size_bytes;
    char media_type[GB_MEDIA_TYPE_SIZE];
} gb_artifact_ref;

typedef struct gb_artifact_metadata {
    size_t size;
    const char *tenant_id;
    const char *run_id; /* NULL for an upload that no run has claimed */
    gb_artifact_origin origin;
    const char *filename;   /* any UTF-8, and never used as a path */
    const char *media_type; /* any UTF-8; NULL means application/octet-stream */
    uint64_t size_bytes;    /* what the sender expects to send, or 0 if it does not know */
    const char *sha256;     /* the sender's digest, or NULL if it has none */
    gb_trust trust;
    int64_t created_at_ms; /* since the Unix epoch */
    int64_t expires_at_ms; /* 0 for never */
} gb_artifact_metadata;

/* A stream of bytes. `read` gives 0 of them at the end. */
typedef struct gb_artifact_source {
    size_t size;
    bool (*read)(void *context, void *data, size_t capacity, size_t *got, gb_error *err);
    void *context;
    /* What the far end of the stream measured, if anything. Used where the metadata has none. */
    uint64_t size_bytes;
    const char *sha256;
} gb_artifact_source;

typedef struct gb_storage_key {
    char text[2 * GB_ID_SIZE + 3];
} gb_storage_key;

/* "tenant/first two characters of the id/id". Empty if either argument is malformed. */
GB_API gb_storage_key gb_artifact_key(const char *tenant_id, const char *artifact_id);

/* "SANDBOX_EXPORT" and so on. NULL for a value out of range. */
GB_API const char *gb_artifact_origin_name(gb_artifact_origin origin);

typedef struct gb_s3_options {
    size_t size;
    const char *endpoint; /* such as "https://s3.example.com"; the bucket goes in the path */
    const char *bucket;   /* must exist */
    const char *region;   /* default "us-east-1" */
    const char *access_key_id, *secret_access_key;
    const char *ca_file; /* trusted in place of the system's authorities */
} gb_s3_options;

/* `max_bytes` caps one artifact: 0 means 512 MiB, and the most is 32 GiB. The first makes the
 * directory if it is missing. The second does not contact the server. */
GB_API bool gb_artifact_store_open_directory(const char *directory, uint64_t max_bytes,
                                             gb_artifact_store **store, gb_error *err);
GB_API bool gb_artifact_store_open_s3(const gb_s3_options *options, uint64_t max_bytes,
                                      gb_artifact_store **store, gb_error *err);
GB_API void gb_artifact_store_free(gb_artifact_store *store);

/* Streams the source into a new artifact, which is durable on return. It stores nothing, and fails
 * with GB_ARTIFACT_INTEGRITY, if the size or digest is not the sender's, and with GB_TOO_LARGE over
 * the cap. The metadata is checked, but keeping it is up to the caller. */
GB_API bool gb_artifact_store_put(gb_artifact_store *store, const gb_artifact_source *source,
                                  const gb_artifact_metadata *metadata, gb_artifact_ref *ref,
                                  gb_error *err);

/* Succeeds too if there is no such artifact. */
GB_API bool gb_artifact_store_delete(gb_artifact_store *store, const char *tenant_id,
                                     const char *artifact_id, gb_error *err);

/* Streams an artifact back; a read gives 0 bytes at the end. Bytes that are not the reference's
 * fail with GB_ARTIFACT_INTEGRITY before the last of them is given. Free it before the store. */
GB_API bool gb_artifact_reader_open(gb_artifact_store *store, const char *tenant_id,
                                    const gb_artifact_ref *ref, gb_artifact_reader **reader,
                                    gb_error *err);
GB_API bool gb_artifact_reader_read(gb_artifact_reader *reader, void *data, size_t capacity,
                                    size_t *got, gb_error *err);
GB_API void gb_artifact_reader_free(gb_artifact_reader *reader);

typedef struct gb_artifact_writer_options {
    size_t size;
    const char *tenant_id, *run_id;
    gb_artifact_origin origin;
    /* Keeps the metadata once the bytes are durable. If it fails, they are deleted. May be NULL. */
    bool (*record)(void *context, const gb_artifact_ref *ref, const gb_artifact_metadata *metadata,
                   gb_error *err);
    void *context;
} gb_artifact_writer_options;

/* A writer for one run. Whoever holds it cannot read, delete, or write anywhere else. Free it
 * before the store. */
GB_API bool gb_artifact_writer_open(gb_artifact_store *store,
                                    const gb_artifact_writer_options *options,
                                    gb_artifact_writer **writer, gb_error *err);

/* `trust` is that of the bytes' source. Only the two export origins can inherit more than
 * GB_TRUST_EXTERNAL_UNTRUSTED. */
GB_API bool gb_artifact_writer_create(gb_artifact_writer *writer, const gb_artifact_source *source,
                                      const char *filename, const char *media_type, gb_trust trust,
                                      gb_artifact_ref *ref, gb_error *err);
GB_API void gb_artifact_writer_free(gb_artifact_writer *writer);

#endif
