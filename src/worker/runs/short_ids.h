/* The whole id that starts or ends with what a person typed. */
#ifndef GB_WORKER_RUNS_SHORT_IDS_H
#define GB_WORKER_RUNS_SHORT_IDS_H

#include "db/db.h"

typedef enum gb_id_kind {
    GB_ID_OF_RUN,
    GB_ID_OF_APPROVAL,
    GB_ID_OF_ARTIFACT,
    GB_ID_OF_SNAPSHOT,
} gb_id_kind;

/* Looks only at the ids of `tenant_id`, unless that is NULL. `whole` stays empty if `given` is no
 * part of an id, or is a snapshot's name. GB_BAD_REQUEST if it fits several. */
bool gb_short_id_complete(gb_db *db, const char *tenant_id, gb_id_kind kind, const char *given,
                          char whole[GB_ID_SIZE], gb_error *err);

#endif
