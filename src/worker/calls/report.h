/* A cell's results and its error, from its interpreter's report. The report comes from the sandbox,
 * so it may be any bytes. A sound one has a JSON object on each line: {"result": {FORMAT: ...,
 * "is_main": true}}, {"error": {"name", "value", "traceback"}} or {"dropped": true}. */
#ifndef GB_WORKER_CALLS_REPORT_H
#define GB_WORKER_CALLS_REPORT_H

#include "worker/common/schema.h"

#define GB_RESULTS_MAX 100

/* Stores a format that is too large for a result. Gives a reference to the artifact, or NULL. */
typedef json_t *gb_result_store(void *context, const char *filename, const char *media_type,
                                const char *data, size_t size);

extern const gb_field gb_result_field, gb_cell_error_fields[];

/* Gives {"results", "results_truncated", "error"}. What makes no sense is left out. */
json_t *gb_report_read(const char *report, size_t size, gb_result_store *store, void *context);

#endif
