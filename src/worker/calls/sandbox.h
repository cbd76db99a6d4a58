/* A lease's sandbox: made at the first call that needs one, replaced if it is lost, and destroyed
 * with the lease. */
#ifndef GB_WORKER_CALLS_SANDBOX_H
#define GB_WORKER_CALLS_SANDBOX_H

#include "config/tenant.h"
#include "worker/calls/call.h"

#include <glovebox/workspace.h>

/* Sees to it that call->run.sandbox is a handle. */
bool gb_run_call_provision(gb_run_call *call, gb_error *err);

/* For a handle that gave GB_WORKSPACE_LOST: provisions afresh, unless the run asked to fail. */
bool gb_run_call_replace_sandbox(gb_run_call *call, gb_error *err);

/* The same for any failure. True if it was that one, and the step can now be tried again. */
bool gb_run_call_recover(gb_run_call *call, gb_error *err);

/* Opens the workspace, and provisions if need be. Free it before the call ends. Only its first
 * operation finds out that the sandbox is gone; gb_tool_call then recovers and repeats the tool. */
bool gb_run_call_workspace(gb_run_call *call, gb_workspace **workspace, gb_error *err);

/* Whether the workspace is new to the caller. A replacement is reported once. */
bool gb_run_call_report_fresh(gb_run_call *call);

/* It points into all three. */
gb_spec gb_run_spec(const gb_worker *worker, const gb_run *run, const gb_egress_policy *egress);

/* GB_EXECUTION_REJECTED unless the tenant may have a sandbox of the run's image and limits. */
bool gb_run_check_allowed(const gb_run *run, const gb_tenant_settings *tenant, gb_error *err);

#endif
