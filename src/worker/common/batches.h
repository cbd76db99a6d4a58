/* Deleting many rows a few at a time, so that calls get their turn at the database. */
#ifndef GB_WORKER_COMMON_BATCHES_H
#define GB_WORKER_COMMON_BATCHES_H

#include "db/db.h"

#include <stdatomic.h>

/* Ends the query that chooses the rows of a batch. */
#define GB_BATCH " LIMIT 100"

/* Repeats `sql`, in which $1 is `cutoff`, until it returns no row or `stopping` is set. */
bool gb_delete_in_batches(gb_db *db, const char *sql, gb_value cutoff, const atomic_bool *stopping,
                          gb_error *err);

#endif
