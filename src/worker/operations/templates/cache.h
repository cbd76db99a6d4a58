/* The snapshots that builds take. Each has a name, and so does not expire by itself. It stays while
 * a build holds it, or while the tenant's cache has it under the key of the steps that made it. */
#ifndef GB_WORKER_OPERATIONS_TEMPLATES_CACHE_H
#define GB_WORKER_OPERATIONS_TEMPLATES_CACHE_H

#include "worker/calls/call.h"

#define GB_TEMPLATE_SNAPSHOT_PREFIX "template-"

/* If the key is cached, the build holds its snapshot from now on, and `*settings` is set. */
bool gb_build_cache_find(gb_db *db, const char *tenant_id, const char *build_id, const char *key,
                         char snapshot[GB_ID_SIZE], json_t **settings, gb_error *err);

/* Takes a snapshot of the caller's run, which the build then holds. With a key it is of the files,
 * and is cached with the settings. With NULL it is of the memory too. */
bool gb_build_cache_store(gb_worker *worker, const gb_caller *caller, const char *build_id,
                          const char *key, const json_t *settings, gb_error *err);

/* Cuts a tenant's cache down to its share of the cap, or to nothing, and deletes what is left over.
 */
bool gb_build_cache_trim(gb_worker *worker, const char *tenant_id, bool to_nothing, gb_error *err);

/* Forgets what has long been unused, and deletes what is left over, for all tenants. */
bool gb_build_cache_sweep(gb_worker *worker, gb_error *err);

#endif
