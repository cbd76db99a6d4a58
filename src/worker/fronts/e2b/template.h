/* From the name of a template to what a sandbox starts from. */
#ifndef GB_WORKER_FRONTS_E2B_TEMPLATE_H
#define GB_WORKER_FRONTS_E2B_TEMPLATE_H

#include "worker/common/principal.h"
#include "worker/worker.h"

/* Sets "image" or "snapshot" in `run`, and any more of gb_run_settings_fields. `defaults` gets any
 * of "user", "workdir" and "env". GB_NOT_FOUND if the principal's tenant has no such template. */
bool gb_e2b_template_resolve(gb_worker *worker, const gb_principal *principal, const char *name,
                             json_t *run, json_t *defaults, gb_error *err);

#endif
