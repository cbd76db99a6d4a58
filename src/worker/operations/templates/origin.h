/* What a template's name stands for. */
#ifndef GB_WORKER_OPERATIONS_TEMPLATES_ORIGIN_H
#define GB_WORKER_OPERATIONS_TEMPLATES_ORIGIN_H

#include "worker/operations/templates/catalog.h"

/* Looks for a template that the tenant has built, then for its snapshot, then for an installed
 * image. `run` gets "snapshot" or "image", and perhaps "limits", as in gb_run_settings_fields.
 * `settings` gets those of catalog.h, if it has any. With `files_only`, the start command of a
 * built template is not running. GB_NOT_FOUND if nothing has the name. */
bool gb_template_resolve(gb_worker *worker, const gb_principal *principal, const char *reference,
                         bool files_only, json_t *run, json_t *settings, gb_error *err);

/* Sets "image" to the one that is made for E2B's clients, or without that to the tenant's usual. */
bool gb_template_choose_default(gb_worker *worker, const char *tenant_id, json_t *run,
                                gb_error *err);

#endif
