/* Calls on a run that keeps its work, or that starts from a snapshot. */
#ifndef GB_WORKER_CALLS_RESTORE_H
#define GB_WORKER_CALLS_RESTORE_H

#include "wire/snapshots.h"
#include "worker/calls/call.h"
#include "worker/runs/placements.h"

/* A sandbox that has been made, and is yet to be recorded. Start it at zero. */
typedef struct gb_new_sandbox {
    gb_handle handle;
    char executor[GB_EXECUTOR_ADDRESS_SIZE];
    bool is_restored;
    gb_restore_info info;
    char *note;
} gb_new_sandbox;

#define GB_AUTO_NEW_SANDBOX GB_CLEANUP(gb_new_sandbox_release) gb_new_sandbox
void gb_new_sandbox_release(gb_new_sandbox *made);

/* Starts a sandbox from the run's snapshot, or an empty one if it has none. */
bool gb_run_call_start_sandbox(const gb_run_call *call, const gb_spec *spec, gb_new_sandbox *made,
                               gb_error *err);
gb_restoration gb_new_sandbox_restoration(const gb_new_sandbox *made, const gb_run *run);

/* Waits while the last snapshot of the run's sandbox is taken, and reads the run again. */
bool gb_run_call_await_closing(gb_run_call *call, gb_error *err);

/* Adds to `sandbox_events` what a restore has kept and lost, unless a result has told of it. */
void gb_run_call_report_restore(const gb_run_call *call, json_t *result);

#endif
