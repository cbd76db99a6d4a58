/* Building templates. A build has a thread, and a run with root on the worker that was given its
 * plan. It starts from the last step that the tenant's cache has. */
#ifndef GB_WORKER_OPERATIONS_TEMPLATES_BUILDS_H
#define GB_WORKER_OPERATIONS_TEMPLATES_BUILDS_H

#include "worker/operations/templates/catalog.h"

#define GB_TOO_MANY_BUILDS "maximum number of concurrent template builds"

typedef struct gb_builds gb_builds;

gb_builds *gb_builds_new(void);

/* Ends those that are under way, which needs the rest of the worker. */
void gb_builds_free(gb_builds *builds);

/* Starts a build that waits, and returns at once. `template` is the principal's, and `plan` has the
 * shape of gb_build_plan_fields. */
bool gb_build_start(gb_worker *worker, const gb_principal *principal, const gb_template *template,
                    const char *build_id, json_t *plan, gb_error *err);

/* {state, failed_step?, reason?, log}, with the log as gb_build_log_read gives it. */
bool gb_build_describe(gb_db *db, const gb_template *template, const char *build_id,
                       uint64_t skipped_lines, json_t **description, gb_error *err);

/* Marks this worker's builds as alive, and fails those of a worker that has died. */
bool gb_builds_sweep(gb_worker *worker, gb_error *err);

#endif
