#include "worker/calls/command.h"
#include "worker/calls/launch.h"
#include "worker/tools/wording.h"

#include <string.h>

static const char *const encodings[] = {"text", "base64", NULL};

static const gb_field argument_fields[] = {
    GB_COMMAND_FIELDS,
    GB_ENV_AND_USER_FIELDS,
    {"timeout_seconds", GB_INTEGER,
     .about = "Can only lower the run's limit, which is usually 300.", .optional = true,
     .minimum = 1},
    {"stdin", GB_STRING, .about = "Without any, it reads /dev/null.", .optional = true,
     .any_bytes = true},
    {"stdin_base64", GB_STRING, .about = "Input that is not text.", .optional = true},
    {"stdin_stream", GB_BOOLEAN,
     .about = "On a streamed call, take the input from PUT /v1/runs/{run}/stdin.",
     .optional = true},
    {"output_encoding", GB_STRING, .about = "base64 gives the exact bytes.", .optional = true,
     .choices = encodings},
    {"maximum_output_bytes", GB_INTEGER, .about = "The command is killed when it prints more.",
     .optional = true, .minimum = 1},
    {"on_output_limit", GB_STRING, .about = "truncate lets it go on past that limit.",
     .optional = true, .choices = gb_output_limit_actions},
    GB_EGRESS_FIELDS,
    {0},
};

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    GB_AUTO_LAUNCH launch = {0};
    if (!gb_launch_read(call, arguments, &launch, err))
        return false;
    const char *encoding = gb_member_text(arguments, "output_encoding");
    GB_AUTO_CONSENT consent = {launch.grant, .in_sandbox = true};
    gb_command_request request = {gb_launch_command(&launch), .consent = &consent,
                                  .base64 = encoding && strcmp(encoding, "base64") == 0};
    request.command.maximum_output_bytes = gb_member_number(arguments, "maximum_output_bytes", 0);
    request.command.truncate_output = gb_command_truncates(arguments);
    GB_AUTO_BUFFER decoded = {0};
    bool done = gb_command_read_input(call, arguments, &decoded, &request, err) &&
                gb_consent_seek(call, arguments, &consent, err) &&
                gb_run_call_command(call, &request, result, err);
    if (!done)
        gb_consent_refund(call, &consent, err->status);
    return done;
}

const gb_tool gb_tool_run_command = {
    .name = "sandbox.run_command",
    .description =
        "Runs a program in an isolated Linux sandbox, and returns its output, its exit code or why "
        "it was killed, and the files it changed. There is no network unless the call sets network "
        "or install_packages. Keep a file for the user with artifact.export. Long output is cut to "
        "its start and its end: read the rest with artifact.read, and do not run the command "
        "again." GB_ABOUT_LIFETIME,
    .scope = GB_SCOPE_SANDBOX_EXECUTE,
    .side_effect = "CODE_EXECUTION",
    .risk = "HIGH",
    .idempotency = "NON_IDEMPOTENT",
    .arguments = argument_fields,
    .result = gb_command_result_fields,
    .run = run,
};
