/* The part of a new run's settings that says what it starts from, and what it keeps. */
#ifndef GB_WORKER_OPERATIONS_RUN_ORIGIN_H
#define GB_WORKER_OPERATIONS_RUN_ORIGIN_H

#include "worker/runs/run.h"
#include "worker/worker.h"

/* Rows for the table of a run's settings. */
#define GB_RUN_ORIGIN_FIELDS                                                                       \
    {"keep", GB_STRING, .about = "What outlives the sandbox; nothing by default.",                 \
     .optional = true, .choices = gb_keep_names},                                                  \
    {                                                                                              \
        "snapshot", GB_STRING,                                                                     \
            .about = "The id or name of one to start from, with its image, limits and root.",      \
            .optional = true, .minimum = 1, .maximum = GB_ID_SIZE - 1                              \
    }

/* Sets the run's `keep`. With "snapshot" it also takes from that whatever the settings leave open:
 * the image with its digest, the limits and root. The caller then checks them against policy. */
bool gb_run_choose_origin(gb_worker *worker, const json_t *settings, gb_run *run, gb_error *err);

#endif
