#include "base/error.h"
#include "base/text.h"
#include "config/grants.h"
#include "worker/calls/command.h"
#include "worker/calls/tool.h"

#include <glovebox/workspace.h>
#include <inttypes.h>
#include <string.h>

/* The program may be of any kind, so the advice names no interpreter. */
static bool refuse_relative(const char *program, gb_error *err)
{
    if (gb_starts_with(program, "~/"))
        program++;
    while (*program == '/' || gb_starts_with(program, "./"))
        program++;
    return GB_FAIL(err, GB_TOOL_VALIDATION,
                   "command[0] must be an absolute path or a bare name: send \"" GB_WORKSPACE_ROOT
                   "/%.200s\", with working_directory in between if the path starts from there",
                   program);
}

static bool check_command(const gb_config *config, const json_t *command, gb_error *err)
{
    size_t total = 0;
    for (size_t i = 0; i < json_array_size(command); i++)
        total += json_string_length(json_array_get(command, i)) + 1;
    if (total > config->worker.command_bytes)
        return GB_FAIL(err, GB_TOOL_VALIDATION,
                       "command takes %zu bytes, and the limit is %" PRIu64
                       ": put long text in a file or in stdin",
                       total, config->worker.command_bytes);
    const char *program = json_string_value(json_array_get(command, 0));
    if (!*program)
        return GB_FAIL(err, GB_TOOL_VALIDATION, "command[0] is empty: name a program");
    return program[0] == '/' || !strchr(program, '/') || refuse_relative(program, err);
}

static const char *const encodings[] = {"text", "base64", NULL};

static const gb_field argument_fields[] = {
    {"command", GB_ARRAY,
     .about = "The program and its arguments. No shell reads them unless you name one, as in "
              "[\"bash\", \"-c\", \"ls | wc -l\"].",
     .example = "[\"python\", \"script.py\"] or [\"bash\", \"-c\", \"ls | wc -l\"]", .minimum = 1,
     .element = &(const gb_field){.type = GB_STRING}, .audited = true, .check = check_command},
    {"working_directory", GB_STRING, .about = "Relative to /workspace, which is the default.",
     .optional = true, .audited = true, .check = gb_tool_check_path},
    {"timeout_seconds", GB_INTEGER,
     .about = "Can only lower the run's limit, which is usually 300.", .optional = true,
     .minimum = 1},
    {"stdin", GB_STRING, .about = "The command's input. Without any, it reads /dev/null.",
     .optional = true, .any_bytes = true},
    {"stdin_base64", GB_STRING, .about = "Input that is not text.", .optional = true},
    {"stdin_stream", GB_BOOLEAN,
     .about = "On a streamed call, take the input from PUT /v1/runs/{run}/stdin.",
     .optional = true},
    {"output_encoding", GB_STRING, .about = "base64 gives the exact bytes of stdout and stderr.",
     .optional = true, .choices = encodings},
    {"maximum_output_bytes", GB_INTEGER, .about = "The command is killed when it prints more.",
     .optional = true, .minimum = 1},
    {"network", GB_BOOLEAN,
     .about = "Lets this call reach the hosts that the operator lists, through a proxy.",
     .optional = true, .audited = true},
    {"install_packages", GB_BOOLEAN,
     .about = "The same, for the package registries that the operator lists.", .optional = true,
     .audited = true},
    GB_APPROVAL_ID_FIELD,
    {0},
};

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    const json_t *command = json_object_get(arguments, "command");
    GB_AUTO_STRINGS argv = {0};
    for (size_t i = 0; i < json_array_size(command); i++)
        gb_strings_add(&argv, json_string_value(json_array_get(command, i)));
    GB_AUTO_FREE char *directory = gb_tool_path(arguments, "working_directory");
    const char *encoding = gb_member_text(arguments, "output_encoding");
    GB_AUTO_CONSENT consent = {.in_sandbox = true};
    for (size_t i = 0; i < GB_GRANT_CLASSES; i++)
        if (gb_member_flag(arguments, gb_grant_classes[i].argument))
            consent.grant |= gb_grant_classes[i].bit;
    gb_command_request request = {
        GB_INIT(gb_command, .argv = gb_strings_vector(&argv), .working_directory = directory,
                .timeout_seconds = gb_member_number(arguments, "timeout_seconds", 0),
                .maximum_output_bytes = gb_member_number(arguments, "maximum_output_bytes", 0)),
        .base64 = encoding && strcmp(encoding, "base64") == 0,
        .consent = &consent,
    };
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
        "it was killed, and the files it changed. There is no network, so a connection simply "
        "fails, unless the call sets network or install_packages; either may need a person's "
        "approval, which pauses the run. Files in /workspace last from one call to the next, and "
        "are discarded when the run finishes or pauses. Keep a file for the user with "
        "artifact.export. Long output is cut down to its start and its end, and all of it becomes "
        "an artifact: read that with artifact.read, and do not run the command again.",
    .scope = GB_SCOPE_SANDBOX_EXECUTE,
    .side_effect = "CODE_EXECUTION",
    .risk = "HIGH",
    .idempotency = "NON_IDEMPOTENT",
    .arguments = argument_fields,
    .result = gb_command_result_fields,
    .run = run,
};
