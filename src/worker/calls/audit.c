#include "worker/calls/audit.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "worker/calls/failure.h"

static const gb_metric outcomes = {"glovebox_calls_total", GB_COUNTER,
                                   "Tool and file calls that have ended.", "outcome"};
static const gb_metric durations = {"glovebox_call_seconds", GB_HISTOGRAM,
                                    "How long tool and file calls took.", "tool"};

bool gb_audit_begin(const gb_run_call *call, const json_t *arguments, gb_error *err)
{
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, arguments);
    const char *token_id = call->caller.principal->token_id;
    return gb_db_run(call->worker->db,
                     "INSERT INTO audit (call_id, tenant_id, run_id, lease_epoch, token_id, tool, "
                     "arguments, started_at, script_call_id) "
                     "VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
                     GB_VALUES(GB_SQL_TEXT(call->id), GB_SQL_TEXT(call->run.tenant_id),
                               GB_SQL_TEXT(call->run.id), GB_SQL_NUMBER(call->run.lease_epoch),
                               GB_SQL_TEXT(*token_id ? token_id : NULL), GB_SQL_TEXT(call->tool),
                               GB_SQL_TEXT(text.data), GB_SQL_NUMBER(gb_wall_ms()),
                               GB_SQL_TEXT(call->caller.script_call_id)),
                     NULL, err);
}

void gb_audit_end(const gb_run_call *call, gb_status outcome)
{
    const char *code = gb_failure_code(outcome), *killed_by = gb_kill_reason_name(call->killed_by);
    int64_t duration_ms = gb_now_ms() - call->started_ms;
    gb_error err;
    bool stored =
        gb_db_run(call->worker->db,
                  "UPDATE audit SET outcome = $2, duration_ms = $3, exit_code = $4, killed_by = $5 "
                  "WHERE call_id = $1",
                  GB_VALUES(GB_SQL_TEXT(call->id), GB_SQL_TEXT(code), GB_SQL_NUMBER(duration_ms),
                            call->exit_code < 0 ? GB_SQL_NULL : GB_SQL_NUMBER(call->exit_code),
                            GB_SQL_TEXT(killed_by)),
                  NULL, &err);
    gb_log_level level = outcome == GB_SANDBOX_ESCAPE_SUSPECTED ? GB_ALERT
                         : stored                               ? GB_INFO
                                                                : GB_ERROR;
    GB_LOG(level, "call.ended", GB_TEXT("tenant", call->run.tenant_id),
           GB_TEXT("run", call->run.id), GB_TEXT("call", call->id), GB_TEXT("tool", call->tool),
           GB_TEXT("outcome", code), GB_TEXT("killed_by", killed_by),
           GB_NUMBER("duration_ms", duration_ms),
           GB_TEXT("audit_failure", stored ? NULL : err.message));
    gb_metric_add(call->worker->metrics, &outcomes, code, 1);
    gb_metric_add(call->worker->metrics, &durations, call->tool, (double)duration_ms / 1000);
}

void gb_audit_refusal(gb_worker *worker, const gb_caller *caller, const char *tool,
                      const json_t *arguments, gb_status outcome)
{
    gb_run_call call = {.worker = worker,
                        .caller = *caller,
                        .tool = tool,
                        .started_ms = gb_now_ms(),
                        .exit_code = -1};
    gb_new_id(call.id);
    gb_error err;
    if (gb_run_find(worker->db, caller->principal->tenant_id, caller->run_id, &call.run, &err) &&
        gb_audit_begin(&call, arguments, &err))
        gb_audit_end(&call, outcome);
    else if (err.status != GB_NOT_FOUND)
        GB_LOG(GB_ERROR, "refusal.not_stored", GB_TEXT("tenant", caller->principal->tenant_id),
               GB_TEXT("tool", tool), GB_TEXT("message", err.message));
}
