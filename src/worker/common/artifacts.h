/* The worker's artifacts: setting them up from the configuration, and describing them. */
#ifndef GB_WORKER_COMMON_ARTIFACTS_H
#define GB_WORKER_COMMON_ARTIFACTS_H

#include "artifacts/catalog/catalog.h"
#include "worker/common/schema.h"

/* The row of an argument that names an artifact, and the rows that gb_artifact_ref_json fills. */
#define GB_ARTIFACT_ID_FIELD                                                                       \
    {                                                                                              \
        "artifact_id", GB_STRING, .minimum = 1, .maximum = GB_ID_SIZE - 1, .audited = true         \
    }
#define GB_ARTIFACT_REF_FIELDS                                                                     \
    {"artifact_id", .type = GB_STRING},                                                            \
        {"sha256", GB_STRING, .about = "Of all its bytes, in hex."},                               \
        {"size_bytes", .type = GB_INTEGER},                                                        \
    {                                                                                              \
        "media_type", .type = GB_STRING                                                            \
    }

/* As root: opens a store whose keys or directory the worker's user may not reach. */
bool gb_worker_reach_store(const gb_config *config, gb_artifact_store **store, gb_error *err);

/* Once the database is open: opens the default store if there is no other, and the catalogue. What
 * the configuration says is added to `policy`. */
bool gb_worker_open_artifacts(const gb_config *config, gb_db *db, gb_artifact_policy policy,
                              gb_artifact_store **store, gb_artifacts **artifacts, gb_error *err);

json_t *gb_artifact_ref_json(const gb_artifact_ref *ref);

#endif
