/* The audit trail. A call is written down before it acts, so one that cannot be recorded does not
 * run, and one that a crash cut short still shows, without an outcome. Arguments beyond a
 * fixed size are cut, and a tenant whose trail is full gets GB_QUOTA_EXCEEDED. */
#ifndef GB_WORKER_CALLS_AUDIT_H
#define GB_WORKER_CALLS_AUDIT_H

#include "worker/calls/call.h"

bool gb_audit_begin(const gb_run_call *call, const json_t *arguments, gb_error *err);

/* Also logs and counts the call. The call has acted, so a failure here is only logged. */
void gb_audit_end(const gb_run_call *call, gb_status outcome);

/* Records a call that was turned away, if it named a run of the caller's own tenant. */
void gb_audit_refusal(gb_worker *worker, const gb_caller *caller, const char *tool,
                      const json_t *arguments, gb_status outcome);

#endif
