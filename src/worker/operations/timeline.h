/* All that is recorded of one run, as one list in words, for `glovebox show` and the console. */
#ifndef GB_WORKER_OPERATIONS_TIMELINE_H
#define GB_WORKER_OPERATIONS_TIMELINE_H

#include "worker/common/principal.h"
#include "worker/common/schema.h"

extern const gb_field gb_timeline_query_fields[], gb_timeline_fields[];

/* One page, for a validated query. GB_NOT_FOUND for a run that the principal may not see. */
bool gb_timeline_read(gb_db *db, const gb_principal *principal, const char *run_id,
                      const json_t *query, json_t **reply, gb_error *err);

#endif
