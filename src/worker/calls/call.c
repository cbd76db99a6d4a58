#include "worker/calls/call.h"

#include "base/error.h"

bool gb_run_call_refresh(gb_run_call *call, gb_error *err)
{
    const gb_caller *caller = &call->caller;
    gb_run run;
    if (!gb_run_find(call->worker->db, caller->principal->tenant_id, caller->run_id, &run, err) ||
        !gb_run_check_active(&run, caller->lease_epoch, err))
        return false;
    call->run = run;
    return true;
}

bool gb_run_call_take_read_slot(gb_run_call *call, gb_error *err)
{
    if (call->reading.taken_from ||
        gb_quotas_take_slot(call->worker->quotas, call->run.tenant_id, GB_WORK_READ,
                            call->caller.cancel, &call->reading, err))
        return true;
    gb_run_call_check(call, err);
    return false;
}

bool gb_run_call_is_awaited(const gb_run_call *call)
{
    return !gb_cancel_fired(call->caller.cancel) || call->cancelled_as;
}

bool gb_run_call_check(gb_run_call *call, gb_error *err)
{
    if (!gb_cancel_fired(call->caller.cancel))
        return true;
    return gb_run_call_refresh(call, err) &&
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "%s: try again",
                   call->worker->self.stopping ? "the server is stopping"
                                               : "the call was cancelled");
}

bool gb_run_call_explain(gb_run_call *call, gb_error *err)
{
    gb_error cause;
    if ((err->status == GB_EXECUTION_UNAVAILABLE || err->status == GB_WORKSPACE_LOST) &&
        !gb_run_call_refresh(call, &cause) &&
        (cause.status == GB_LEASE_LOST || cause.status == GB_RUN_NOT_ACTIVE))
        *err = cause;
    return false;
}
