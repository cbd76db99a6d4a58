#include "execd/pause.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/unix.h"
#include "execd/task.h"

#include <sys/socket.h>

#define FREEZE_TIMEOUT_MS 30000

bool gb_sandbox_pause(gb_sandbox *sandbox, int table, gb_error *err)
{
    if (!gb_sandbox_notify(sandbox, (gb_monitor_message){.kind = GB_MESSAGE_PAUSE}, table))
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot reach the sandbox");
    sandbox->pausing = true;
    while (!sandbox->paused) {
        if (!gb_task_await(sandbox, sandbox->requests, GB_NEVER, err))
            return sandbox->pausing = false;
        if (!gb_sandbox_answer(sandbox, err)) {
            shutdown(sandbox->requests, SHUT_RDWR); /* which ends the sandbox */
            return sandbox->pausing = false;
        }
    }
    sandbox->pausing = false;
    return true;
}

bool gb_sandbox_stop(gb_sandbox *sandbox, gb_error *err)
{
    sandbox->stopped = true;
    return gb_cgroup_freeze(&sandbox->cgroup, true, err) &&
           (gb_cgroup_await_frozen(&sandbox->cgroup, gb_now_ms() + FREEZE_TIMEOUT_MS) ||
            GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the sandbox did not hold still: try again"));
}

void gb_sandbox_go_on(gb_sandbox *sandbox)
{
    gb_error unused; /* The keeper halts a guest that then does not answer. */
    if (sandbox->runtime_paused && gb_cgroup_freeze(&sandbox->cgroup, false, &unused))
        sandbox->host->mechanism->memory->go_on(sandbox);
    if (sandbox->stopped)
        gb_cgroup_freeze(&sandbox->cgroup, sandbox->frozen, &unused);
    if (sandbox->paused)
        gb_send_message(sandbox->requests, &sandbox->paused, sizeof sandbox->paused, -1,
                        MSG_DONTWAIT);
    sandbox->stopped = sandbox->runtime_paused = false;
    sandbox->paused = 0;
}
