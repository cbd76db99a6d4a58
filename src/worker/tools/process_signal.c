#include "worker/calls/processes.h"
#include "worker/calls/tool.h"

#include <signal.h>
#include <string.h>

static const char *const names[] = {"INT",  "TERM", "KILL", "HUP",   "QUIT", "USR1", "USR2",
                                    "STOP", "TSTP", "CONT", "WINCH", "ABRT", "ALRM", NULL};

static const gb_field argument_fields[] = {
    GB_PROCESS_ID_FIELD,
    {"signal", GB_STRING, .audited = true, .choices = names},
    {0},
};

static const gb_field result_fields[] = {
    {"state", GB_STRING, .about = "Only KILL waits for the end.", .choices = gb_process_states},
    GB_TRUST_FIELD,
    {0},
};

static uint32_t number_of(const char *name)
{
    int number = SIGHUP;
    while (strcmp(sigabbrev_np(number), name) != 0)
        number++;
    return (uint32_t)number;
}

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    GB_AUTO_PROCESS_LINK link = GB_NO_PROCESS_LINK;
    if (!gb_run_call_open_input(call, arguments, &link, err))
        return false;
    gb_link_put_number(&link.link, GB_WIRE_SIGNAL, 0,
                       number_of(gb_member_text(arguments, "signal")));
    if (!gb_process_finish_input(&link, call->caller.cancel, err))
        return false;
    *result = json_pack("{s:s}", "state", gb_process_states[gb_member_flag(link.reply, "ended")]);
    return true;
}

const gb_tool gb_tool_process_signal = {
    .name = "process.signal",
    .description =
        "Sends a signal to a process from process.start. TERM or INT asks it to stop. KILL ends it "
        "at once, with all that it started.",
    .scope = GB_SCOPE_SANDBOX_EXECUTE,
    .side_effect = "PROCESS_CONTROL",
    .risk = "MEDIUM",
    .idempotency = "NON_IDEMPOTENT",
    .arguments = argument_fields,
    .result = result_fields,
    .run = run,
};
