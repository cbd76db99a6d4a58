/* Cutting a tool's result down, so that the whole reply, less any image, fits 32 KiB. Escapes can
 * make text many times longer, so the result is weighed, and cut further until it fits. Each cut
 * sets the result's own flag, and output that is left out is kept as an artifact. */
#ifndef GB_WORKER_FRONTS_MCP_FIT_H
#define GB_WORKER_FRONTS_MCP_FIT_H

#include "worker/runs/run.h"
#include "worker/worker.h"

/* `base64` says that the call asked for its output in that encoding. */
void gb_mcp_fit_result(gb_worker *worker, const gb_run *run, bool base64, json_t *result);

/* For the object that describes a failure. */
void gb_mcp_fit_error(json_t *error);

#endif
