#include "worker/calls/processes.h"

#include "base/error.h"
#include "base/id.h"
#include "worker/calls/results.h"
#include "worker/egress/followers.h"
#include "worker/egress/journal.h"
#include "worker/executors/roster.h"

const char *const gb_process_states[] = {"running", "ended", NULL};

const gb_field gb_terminal_fields[] = {
    {"columns", GB_INTEGER, .minimum = 1, .maximum = UINT16_MAX},
    {"rows", GB_INTEGER, .minimum = 1, .maximum = UINT16_MAX},
    {0},
};

uint32_t gb_terminal_size(const json_t *arguments)
{
    const json_t *terminal = json_object_get(arguments, "terminal");
    return GB_TERMINAL_SIZE(gb_member_number(terminal, "columns", 0),
                            gb_member_number(terminal, "rows", 0));
}

bool gb_run_call_find_process(gb_run_call *call, const json_t *arguments, gb_execution **port,
                              gb_process_request *request, gb_error *err)
{
    const char *id = gb_member_text(arguments, "process_id");
    if (!gb_is_id(id))
        return GB_FAIL(err, GB_NOT_FOUND, "that is no process's id: process.list shows them");
    if (!*call->run.sandbox.environment_id)
        return GB_FAIL(err, GB_NOT_FOUND,
                       "the run has no sandbox, and so no process %s: a process is known only to "
                       "the run and the lease that started it",
                       id);
    GB_SET_STRING(request->id, id);
    return gb_roster_reach(call->worker->roster, &call->run, port, err);
}

bool gb_run_call_open_input(gb_run_call *call, const json_t *arguments, gb_process_link *link,
                            gb_error *err)
{
    gb_execution *port = NULL;
    gb_process_request request = {0};
    return gb_run_call_find_process(call, arguments, &port, &request, err) &&
           gb_process_open_input(port, &call->run.sandbox, request, link, err);
}

json_t *gb_process_outcome(const gb_process_info *process, bool ended)
{
    return json_pack("{s:s, s:o?, s:s?}", "state", gb_process_states[ended], "exit_code",
                     ended && !process->killed_by ? json_integer(process->exit_code) : NULL,
                     "killed_by", ended ? gb_kill_reason_name(process->killed_by) : NULL);
}

bool gb_run_call_describe_process(gb_run_call *call, const gb_process_link *link, json_t **result,
                                  gb_error *err)
{
    const gb_process_info *process = &link->process;
    char starter[GB_ID_SIZE];
    gb_process_call_id(process, starter);
    json_t *refused = NULL;
    if (process->has_grant &&
        !gb_journal_find_refused(call->worker->db, call->run.id, starter, &refused, err))
        return false;
    /* The audit trail and the count of kills hear of an end once, however often it is read. */
    if (gb_member_flag(link->reply, "end_is_news")) {
        call->killed_by = process->killed_by;
        call->exit_code = process->killed_by ? -1 : process->exit_code;
    }
    *result = gb_process_outcome(process, process->ended && link->cursor == process->output_bytes);
    json_object_set_new(*result, "cursor", json_integer((json_int_t)link->cursor));
    json_object_set_new(*result, "egress_refused", refused ? refused : json_array());
    gb_report_changes(call, link->result, *result);
    return true;
}
