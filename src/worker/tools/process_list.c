#include "worker/calls/processes.h"
#include "worker/calls/results.h"
#include "worker/calls/tool.h"
#include "worker/executors/roster.h"

#include <string.h>

static const gb_field argument_fields[] = {{0}};

static const gb_field usage_fields[] = {
    {"cpu_ms", .type = GB_INTEGER},
    {"memory_bytes", .type = GB_INTEGER},
    {0},
};

static const gb_field process_fields[] = {
    {"process_id", .type = GB_STRING},
    {"pid", .type = GB_INTEGER},
    {"command", GB_ARRAY, .about = "Its first 2 KiB.",
     .element = &(const gb_field){.type = GB_STRING}},
    {"state", GB_STRING, .choices = gb_process_states},
    {"terminal", .type = GB_BOOLEAN},
    {"started_at", .type = GB_STRING},
    {"ended_at", GB_STRING, .nullable = true},
    {"exit_code", GB_INTEGER, .nullable = true},
    {"killed_by", GB_STRING, .nullable = true, .choices = gb_kill_reason_choices},
    {"output_bytes", GB_INTEGER, .about = "All that it has printed."},
    {"usage", GB_OBJECT, .members = usage_fields},
    {0},
};

static const gb_field result_fields[] = {
    {"processes", GB_ARRAY, .about = "The oldest first.",
     .element = &(const gb_field){.type = GB_OBJECT, .members = process_fields}},
    GB_TRUST_FIELD,
    {0},
};

static void add(void *processes, const gb_process_info *process)
{
    json_t *command = json_array();
    for (size_t i = 0; i < process->argv.count; i++)
        json_array_append_new(command,
                              gb_json_text(process->argv.items[i], strlen(process->argv.items[i])));
    // clang-format off
    json_t *entry = json_pack("{s:s, s:I, s:o, s:b, s:o, s:o, s:I, s:{s:I, s:I}}",
        "process_id", process->id,
        "pid", (json_int_t)process->pid,
        "command", command,
        "terminal", process->has_terminal,
        "started_at", gb_json_time(process->started_at_ms),
        "ended_at", gb_json_time(process->ended_at_ms),
        "output_bytes", (json_int_t)process->output_bytes,
        "usage", "cpu_ms", (json_int_t)process->cpu_ms,
                 "memory_bytes", (json_int_t)process->memory_bytes);
    // clang-format on
    json_object_update_new(entry, gb_process_outcome(process, process->ended));
    json_array_append_new(processes, entry);
}

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    (void)arguments;
    json_auto_t *processes = json_array();
    gb_execution *port;
    if (*call->run.sandbox.environment_id &&
        (!gb_roster_reach(call->worker->roster, &call->run, &port, err) ||
         !gb_process_list(port, &call->run.sandbox, add, processes, err)))
        return false;
    *result = json_pack("{s:O}", "processes", processes);
    return true;
}

const gb_tool gb_tool_process_list = {
    .name = "process.list",
    .description = "Lists the processes from process.start, running or ended.",
    .scope = GB_SCOPE_SANDBOX_EXECUTE,
    .side_effect = "WORKSPACE_READ",
    .risk = "LOW",
    .idempotency = "READ_ONLY",
    .arguments = argument_fields,
    .result = result_fields,
    .run = run,
};
