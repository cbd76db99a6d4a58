/* What the result of a command and that of a process have in common. */
#ifndef GB_WORKER_CALLS_RESULTS_H
#define GB_WORKER_CALLS_RESULTS_H

#include "worker/calls/call.h"

extern const char *const gb_kill_reason_choices[]; /* ends in NULL */
extern const gb_field gb_change_field, gb_sandbox_event_field;
extern const gb_metric gb_metric_sandbox_events;

/* The rows that gb_report_changes fills. */
// clang-format off
#define GB_CHANGES_FIELDS                                                                          \
    {"files_changed", GB_ARRAY, .element = &gb_change_field},                                      \
    {"files_changed_truncated", .type = GB_BOOLEAN},                                               \
    {"sandbox_events", GB_ARRAY, .about = "What happened to the whole sandbox since the last result.", \
     .element = &gb_sandbox_event_field}
// clang-format on

/* Adds the changes and the events to `result`. It also logs and counts the events, unless the
 * caller has gone, in which case a later result brings them again. */
void gb_report_changes(const gb_run_call *call, const gb_result *ended, json_t *result);

#endif
