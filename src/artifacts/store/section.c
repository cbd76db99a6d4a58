/* A part of another store, whose keys all start with one directory's name. */
#include "artifacts/store/adapter.h"

#include <stdio.h>

typedef struct section {
    gb_artifact_store base;
    struct gb_artifact_store_methods methods;
    gb_artifact_store *whole;
    const char *prefix;
} section;

static gb_artifact_store *whole_of(gb_artifact_store *store)
{
    return ((section *)store)->whole;
}

static gb_storage_key prefixed(gb_artifact_store *store, const gb_storage_key *key)
{
    gb_storage_key full;
    if (snprintf(full.text, sizeof full.text, "%s/%s", ((section *)store)->prefix, key->text) >=
        (int)sizeof full.text)
        abort(); /* the prefix is a short constant */
    return full;
}

static bool create(gb_artifact_store *store, const gb_storage_key *key, gb_object_sink **sink,
                   gb_error *err)
{
    gb_storage_key full = prefixed(store, key);
    return whole_of(store)->methods->create(whole_of(store), &full, sink, err);
}

static bool read_object(gb_artifact_store *store, const gb_storage_key *key, uint64_t offset,
                        void *data, size_t size, uint64_t *object_size, gb_error *err)
{
    gb_storage_key full = prefixed(store, key);
    return whole_of(store)->methods->read(whole_of(store), &full, offset, data, size, object_size,
                                          err);
}

static bool remove_object(gb_artifact_store *store, const gb_storage_key *key, bool *freed,
                          gb_error *err)
{
    gb_storage_key full = prefixed(store, key);
    return whole_of(store)->methods->remove(whole_of(store), &full, freed, err);
}

static bool scan_section(gb_artifact_store *store, const gb_artifact_scan *scan, gb_error *err)
{
    gb_artifact_scan inside = {scan->visit, scan->context, ((section *)store)->prefix};
    return gb_artifact_store_scan(whole_of(store), &inside, err);
}

static bool enrol(gb_artifact_store *store, const char *catalog_id, size_t *catalogs, gb_error *err)
{
    return gb_artifact_store_enrol(whole_of(store), catalog_id, catalogs, err);
}

static void free_section(gb_artifact_store *store)
{
    free(store);
}

gb_artifact_store *gb_artifact_store_section(gb_artifact_store *whole, const char *prefix)
{
    section *made = gb_alloc(sizeof *made);
    *made = (section){{&made->methods, GB_ARTIFACT_BYTES_MAX},
                      {whole->methods->read_size, create, read_object, remove_object, scan_section,
                       enrol, free_section},
                      whole,
                      prefix};
    return &made->base;
}
