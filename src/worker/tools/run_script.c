#include "base/error.h"
#include "worker/calls/command.h"
#include "worker/calls/launch.h"
#include "worker/fronts/bridge/session.h"

#include <string.h>

#define SOURCE_BYTES_MAX (1024 * 1024)

static const char *const languages[] = {"python", "bash", NULL};

static const gb_field argument_fields[] = {
    {"language", GB_STRING, .audited = true, .choices = languages},
    {"source", GB_STRING, .about = "It runs in /workspace, and is not saved.",
     .maximum = SOURCE_BYTES_MAX, .audited = true},
    {"timeout_seconds", GB_INTEGER,
     .about = "Can only lower the run's limit. Waiting for an approval does not count.",
     .optional = true, .minimum = 1},
    {"stdin", GB_STRING, .about = "Without any, it reads /dev/null.", .optional = true,
     .any_bytes = true},
    {"stdin_base64", GB_STRING, .about = "Input that is not text.", .optional = true},
    GB_ENV_AND_USER_FIELDS,
    {"on_output_limit", GB_STRING, .optional = true, .choices = gb_output_limit_actions},
    GB_APPROVAL_ID_FIELD,
    {0},
};

static bool check_line_ends(const gb_script *script, gb_error *err)
{
    const char *end = strchr(script->source, '\n');
    return !script->is_bash || !end || end == script->source || end[-1] != '\r' ||
           GB_FAIL(err, GB_TOOL_VALIDATION,
                   "the lines of source end in \\r\\n, which bash cannot read: end them in \\n");
}

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    GB_AUTO_BUFFER decoded = {0};
    gb_command_request given = {0};
    if (!gb_command_read_input(call, arguments, &decoded, &given, err))
        return false;
    gb_script script = {strcmp(gb_member_text(arguments, "language"), "bash") == 0,
                        gb_member_text(arguments, "source"), given.command.stdin_data,
                        given.command.stdin_size};
    return check_line_ends(&script, err) &&
           gb_run_call_script(call, &script, arguments, result, err);
}

const gb_tool gb_tool_run_script = {
    .name = "sandbox.run_script",
    .description =
        "Runs a Python or bash script like a command. It has no network, but it can call the other "
        "tools that run no code, usually up to 64 times, so that only what it prints comes back to "
        "you. In Python: `from glovebox_bridge import call; call(\"http.fetch\", "
        "url=URL)[\"body\"]`, "
        "which raises ToolError on failure. In bash: `glovebox-call --get body http.fetch "
        "url=URL`, "
        "with NAME:=JSON for other values than text. A call that needs an approval waits some "
        "minutes, and then the run pauses. The same script, run again, does not repeat its calls.",
    .scope = GB_SCOPE_SANDBOX_EXECUTE,
    .side_effect = "CODE_EXECUTION",
    .risk = "HIGH",
    .idempotency = "NON_IDEMPOTENT",
    .arguments = argument_fields,
    .result = gb_command_result_fields,
    .run = run,
};
