#include "worker/calls/stdin.h"

#include "base/fd.h"
#include "base/lock.h"
#include "worker/calls/list.h"

void gb_run_call_offer_stdin(gb_run_call *call, int fd)
{
    GB_LOCKED(&call->worker->calls->lock);
    call->stdin_fd = fd;
}

bool gb_run_call_awaits_stdin(const gb_run_call *call)
{
    GB_LOCKED(&call->worker->calls->lock);
    return call->stdin_fd >= 0;
}

int gb_run_call_take_stdin(gb_run_call *call)
{
    GB_LOCKED(&call->worker->calls->lock);
    return gb_take_fd(&call->stdin_fd);
}

int gb_calls_take_stdin(gb_calls *calls, const gb_run *run, char call_id[GB_ID_SIZE])
{
    GB_LOCKED(&calls->lock);
    for (gb_run_call *call = calls->first; call; call = call->next)
        if (call->stdin_fd >= 0 && !call->cancelled_as && gb_run_call_is_on_lease(call, run)) {
            gb_set_string(call_id, GB_ID_SIZE, call->id);
            return gb_take_fd(&call->stdin_fd);
        }
    return -1;
}

void gb_calls_abandon_stdin(gb_calls *calls, const char *call_id, int fd)
{
    GB_LOCKED(&calls->lock);
    gb_run_call *call = gb_calls_find(calls, call_id);
    if (call) {
        call->stdin_fd = gb_take_fd(&fd);
        gb_calls_cancel(calls, call, GB_KILL_CANCELLED);
    }
    gb_close(&fd);
}
