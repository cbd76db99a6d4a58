/* Output that does not fit a command's result is kept whole, as a TOOL_OUTPUT artifact. */
#ifndef GB_WORKER_CALLS_OVERFLOW_H
#define GB_WORKER_CALLS_OVERFLOW_H

#include "worker/common/artifacts.h"
#include "worker/runs/run.h"
#include "worker/worker.h"

#define GB_OVERFLOW_NOTE "all is in artifact %s"
#define GB_OVERFLOW_LOST "not kept: " /* and the error's code */

typedef struct gb_overflow {
    json_t *ref;    /* the caller's; JSON's null if nothing was kept */
    char note[128]; /* for the excerpt's marker */
} gb_overflow;

extern const gb_field gb_overflow_fields[];

/* Stores what a command put out, and gives a reference to it. It logs a failure. */
bool gb_keep_output(gb_worker *worker, const gb_run *run, const char *filename,
                    const char *media_type, gb_artifact_span bytes, json_t **ref, gb_error *err);

/* Keeps the stream `name` if it is longer than `share`. The command has run, so a failure is only
 * logged and noted. */
gb_overflow gb_keep_overflow(gb_worker *worker, const gb_run *run, const char *name,
                             const gb_output *output, size_t share);

#endif
