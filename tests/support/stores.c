#include "support/stores.h"

#include "artifacts/store/adapter.h"
#include "base/id.h"
#include "support/check.h"

gb_s3_options s3_under_test(void)
{
    return GB_INIT(gb_s3_options, .endpoint = getenv("S3_ENDPOINT"), .bucket = getenv("S3_BUCKET"),
                   .access_key_id = getenv("S3_KEY_ID"), .secret_access_key = getenv("S3_SECRET"));
}

gb_artifact_store *open_store_under_test(uint64_t max_bytes)
{
    gb_artifact_store *store = NULL;
    gb_s3_options s3 = s3_under_test();
    ASSERT_OK(s3.endpoint ? gb_artifact_store_open_s3(&s3, max_bytes, &store, &err)
                          : gb_artifact_store_open_directory("objects", max_bytes, &store, &err));
    return store;
}

static bool count_one(void *count, const char *tenant_id, const char *artifact_id, gb_error *err)
{
    (void)tenant_id, (void)artifact_id, (void)err;
    ++*(size_t *)count;
    return true;
}

size_t count_objects(gb_artifact_store *store)
{
    size_t count = 0;
    gb_artifact_scan scan = {count_one, .context = &count};
    ASSERT_OK(gb_artifact_store_scan(store, &scan, &err));
    return count;
}

static bool delete_one(void *store, const char *tenant_id, const char *artifact_id, gb_error *err)
{
    return gb_artifact_store_delete(store, tenant_id, artifact_id, err);
}

void delete_objects(gb_artifact_store *store)
{
    gb_artifact_scan scan = {delete_one, .context = store};
    ASSERT_OK(gb_artifact_store_scan(store, &scan, &err));
}

void plant_object(gb_artifact_store *store, const char *tenant_id, const char *artifact_id,
                  const void *data, size_t size)
{
    gb_storage_key key = gb_artifact_key(tenant_id, artifact_id);
    gb_object_sink *sink = NULL;
    ASSERT_OK(store->methods->create(store, &key, &sink, &err) &&
              sink->write(sink, data, size, &err) && sink->commit(sink, &err));
    sink->free(sink);
}

char *random_bytes(size_t size)
{
    char *data = gb_alloc(size + 1);
    gb_random(data, size);
    return data;
}
