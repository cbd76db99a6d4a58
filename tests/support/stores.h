/* The artifact store under test: the bucket that S3_ENDPOINT, S3_BUCKET, S3_KEY_ID and S3_SECRET
 * name, or else "objects" in the current directory. */
#ifndef GB_TESTS_SUPPORT_STORES_H
#define GB_TESTS_SUPPORT_STORES_H

#include "artifacts/store/store.h"

#define MIB ((size_t)1 << 20)

gb_s3_options s3_under_test(void);
gb_artifact_store *open_store_under_test(uint64_t max_bytes);

/* Whole and partial objects. */
size_t count_objects(gb_artifact_store *store);
void delete_objects(gb_artifact_store *store);

/* Puts bytes under a key, past every check. */
void plant_object(gb_artifact_store *store, const char *tenant_id, const char *artifact_id,
                  const void *data, size_t size);

/* For free(). */
char *random_bytes(size_t size);

#endif
