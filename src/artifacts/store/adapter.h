/* What a kind of store implements. It moves bytes and nothing more: digests and caps are checked
 * above it, once for all kinds. Each key comes from gb_artifact_key. An adapter's own struct starts
 * with the one that it extends. */
#ifndef GB_ARTIFACTS_STORE_ADAPTER_H
#define GB_ARTIFACTS_STORE_ADAPTER_H

#include "artifacts/store/store.h"

/* Holds an empty entry for each catalogue that uses the store. No tenant has such a name. */
#define GB_CATALOGS_DIRECTORY ".catalogs"

/* An object being written. Nothing shows under its key before the commit, which makes it durable.
 * Freeing it without a commit deletes what was written. */
typedef struct gb_object_sink gb_object_sink;
struct gb_object_sink {
    bool (*write)(gb_object_sink *sink, const void *data, size_t size, gb_error *err);
    bool (*commit)(gb_object_sink *sink, gb_error *err);
    void (*free)(gb_object_sink *sink);
};

struct gb_artifact_store {
    const struct gb_artifact_store_methods *methods;
    uint64_t max_bytes;
};

struct gb_artifact_store_methods {
    size_t read_size; /* how much is worth one read: a multiple of GB_ARTIFACT_BLOCK_SIZE */
    bool (*create)(gb_artifact_store *store, const gb_storage_key *key, gb_object_sink **sink,
                   gb_error *err);
    /* Gives the object's size, and fills `data` unless the object ends before that. Fails with
     * GB_NOT_FOUND if there is none. */
    bool (*read)(gb_artifact_store *store, const gb_storage_key *key, uint64_t offset, void *data,
                 size_t size, uint64_t *object_size, gb_error *err);
    /* Also removes what a crashed writer left. `*freed` is false if hidden bytes stay. */
    bool (*remove)(gb_artifact_store *store, const gb_storage_key *key, bool *freed, gb_error *err);
    /* Calls gb_scan_offer for each whole or partial object. */
    bool (*scan)(gb_artifact_store *store, const gb_artifact_scan *scan, gb_error *err);
    bool (*enrol)(gb_artifact_store *store, const char *catalog_id, size_t *catalogs,
                  gb_error *err);
    void (*free)(gb_artifact_store *store);
};

/* Applies the default to `max_bytes`, and checks its range. */
bool gb_settle_max_bytes(uint64_t *max_bytes, gb_error *err);

/* Visits `name` if it is a storage key. Anything else in a store is somebody else's. */
bool gb_scan_offer(const gb_artifact_scan *scan, const char *name, gb_error *err);

/* gb_artifact_key, failing with GB_BAD_REQUEST. */
bool gb_derive_key(const char *tenant_id, const char *artifact_id, gb_storage_key *key,
                   gb_error *err);

#endif
