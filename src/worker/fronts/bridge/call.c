#include "worker/fronts/bridge/call.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "ports/values.h"
#include "worker/calls/admission.h"
#include "worker/egress/approvals.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

/* The script's own token will not do for its call, since firing that one kills the script. */
typedef struct cancel_link {
    const gb_script_call *call;
    gb_cancel *cancel;
} cancel_link;

/* True once the script is over or `extra` has fired, and false at the deadline. */
static bool await_end(const gb_script_call *call, const gb_cancel *extra, int64_t deadline)
{
    struct pollfd ends[] = {{gb_bridge_abandoned_fd(call->request), POLLIN, 0},
                            {gb_cancel_fd(call->script->caller.cancel), POLLIN, 0},
                            {gb_cancel_fd(extra), POLLIN, 0}};
    return TEMP_FAILURE_RETRY(poll(ends, GB_COUNT(ends), gb_poll_timeout(deadline))) != 0;
}

static void *pass_on_end(void *context)
{
    const cancel_link *linked = context;
    await_end(linked->call, linked->cancel, GB_NEVER);
    gb_cancel_fire(linked->cancel);
    return NULL;
}

static gb_caller caller_for(const gb_script_call *call, gb_cancel *cancel)
{
    const gb_run_call *script = call->script;
    return (gb_caller){script->caller.principal, script->caller.run_id,
                       script->run.lease_epoch,  cancel,
                       .details = call->details, .script_call_id = script->id};
}

static bool attempt(const gb_script_call *call, json_t **result, gb_error *err)
{
    GB_AUTO(gb_cancel) *cancel = NULL;
    if (!gb_cancel_new(&cancel, err))
        return false;
    cancel_link linked = {call, cancel};
    pthread_t watcher;
    errno = pthread_create(&watcher, NULL, pass_on_end, &linked);
    if (errno)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot start a thread");
    gb_caller caller = caller_for(call, cancel);
    json_object_clear(call->details);
    bool done =
        gb_tool_call(call->script->worker, &caller, call->tool->name, call->arguments, result, err);
    gb_cancel_fire(cancel);
    pthread_join(watcher, NULL);
    return done;
}

static bool has_lapsed(const gb_script_call *call, const char *approval_id)
{
    GB_AUTO(gb_rows) *rows = NULL;
    gb_error ignored;
    return gb_db_run(call->script->worker->db,
                     "SELECT 1 FROM approvals WHERE approval_id = $1 AND state <> 'denied' AND "
                     "expires_at <= $2",
                     GB_VALUES(GB_SQL_TEXT(approval_id), GB_SQL_NUMBER(gb_wall_ms())), &rows,
                     &ignored) &&
           gb_rows_count(rows) > 0;
}

/* True if there is a decision to act on. */
static bool hold(const gb_script_call *call, const char *approval_id)
{
    const gb_run_call *script = call->script;
    int64_t seconds = script->run.approval_hold_seconds;
    if (seconds < 0)
        seconds = (int64_t)script->worker->config->worker.approval_hold_seconds;
    int64_t deadline = gb_now_ms() + seconds * 1000;
    gb_bridge_hold(call->request);
    GB_LOG(GB_INFO, "script.held", GB_TEXT("tenant", script->run.tenant_id),
           GB_TEXT("run", script->run.id), GB_TEXT("call", script->id),
           GB_TEXT("approval", approval_id));
    while (gb_now_ms() < deadline &&
           !await_end(call, NULL, GB_MIN(deadline, gb_now_ms() + GB_APPROVAL_CHECK_MS)))
        if (gb_approval_is_settled(script->worker->db, approval_id))
            return true;
    return false;
}

bool gb_script_call_run(const gb_script_call *call, const char *approval_id, json_t **result,
                        gb_error *err)
{
    if (approval_id && !has_lapsed(call, approval_id))
        json_object_set_new(call->arguments, "approval_id", json_string(approval_id));
    if (attempt(call, result, err))
        return true;
    json_t *asked = json_object_get(call->details, "approval_id");
    if (err->status != GB_APPROVAL_REQUIRED || !hold(call, json_string_value(asked)))
        return false;
    json_object_set(call->arguments, "approval_id", asked);
    return attempt(call, result, err);
}

bool gb_script_call_admit_replay(const gb_script_call *call, gb_error *err)
{
    GB_AUTO(gb_cancel) *cancel = NULL;
    if (!gb_cancel_new(&cancel, err))
        return false;
    gb_caller caller = caller_for(call, cancel);
    json_auto_t *audited = json_pack("{s:b}", "replayed", true);
    gb_run_call *admitted = NULL;
    if (!gb_principal_require(caller.principal, call->tool->scope, err) ||
        !gb_run_call_begin(call->script->worker, &caller, call->tool->name, audited, &admitted,
                           err))
        return false;
    gb_run_call_end(admitted, GB_OK);
    return true;
}
