#include "base/digest.h"
#include "base/error.h"
#include "worker/calls/command.h"
#include "worker/calls/launch.h"
#include "worker/calls/report.h"
#include "worker/common/artifacts.h"
#include "worker/fronts/bridge/session.h"
#include "worker/interpreters/interpreters.h"

#include <string.h>

#define NAME_MAX_BYTES 64
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."
#define NOT_FOUND_STATUS 127

static const gb_metric started = {"glovebox_contexts_started_total", GB_COUNTER,
                                  "Interpreters that were started for contexts.", "language"};
static const gb_metric cells = {"glovebox_cells_total", GB_COUNTER,
                                "Calls of sandbox.run_code that ran, by how they ended.", "end"};

static bool check_context(const gb_config *config, const json_t *name, gb_error *err)
{
    (void)config;
    return strspn(json_string_value(name), NAME_CHARACTERS) == json_string_length(name) ||
           GB_FAIL(err, GB_TOOL_VALIDATION,
                   "context may hold only ASCII letters, digits, \"_\", \"-\" and \".\"");
}

static const gb_field argument_fields[] = {
    {"code", GB_STRING, .maximum = GB_CELL_CODE_MAX, .audited = true},
    {"language", GB_STRING, .optional = true, .audited = true, .choices = gb_cell_languages},
    {"context", GB_STRING, .about = "Names a separate interpreter.", .optional = true,
     .audited = true, .maximum = NAME_MAX_BYTES, .check = check_context},
    {"restart", GB_BOOLEAN, .about = "Forget all variables first.", .optional = true,
     .audited = true},
    {"timeout_seconds", GB_INTEGER, .optional = true, .minimum = 1},
    GB_ENV_FIELD,
    {"on_output_limit", GB_STRING, .optional = true, .choices = gb_output_limit_actions},
    GB_EGRESS_FIELDS,
    {0},
};

static const gb_field result_fields[] = {
    {"results", GB_ARRAY, .about = "All that was displayed, and the last expression's value.",
     .element = &gb_result_field},
    {"results_truncated", GB_BOOLEAN, .about = "Some were past the limits, and are left out."},
    {"error", GB_OBJECT, .nullable = true, .members = gb_cell_error_fields},
    {"context_fresh", GB_BOOLEAN,
     .about = "Earlier variables are gone: the interpreter is new, or has just ended."},
    GB_COMMAND_RESULT_FIELDS,
    {0},
};

static void release_cell(gb_cell *cell)
{
    gb_buffer_release(&cell->report);
}

/* The code has run, so a failure is only logged. */
static json_t *store(void *context, const char *filename, const char *media_type, const char *data,
                     size_t size)
{
    const gb_run_call *call = context;
    json_t *ref = NULL;
    gb_error err;
    gb_keep_output(call->worker, &call->run, filename, media_type, (gb_artifact_span){data, size},
                   &ref, &err);
    return ref;
}

static json_t *describe_end(const gb_run_call *call, const gb_cell *cell, const char *language)
{
    const char *killed_by = gb_kill_reason_name(call->killed_by);
    if (cell->began_context && !killed_by && call->exit_code == NOT_FOUND_STATUS)
        return json_sprintf("The %s interpreter exited with code 127 in its first call, as it does "
                            "when the image lacks it: see stderr.",
                            language);
    GB_AUTO_FREE char *how = killed_by ? gb_format("was killed (%s)", killed_by)
                                       : gb_format("exited with code %d", call->exit_code);
    return json_sprintf("The interpreter %s, so its variables are gone. The next call starts a "
                        "new one.",
                        how);
}

static void describe(gb_run_call *call, const gb_cell *cell, const char *language, json_t *result)
{
    json_object_update_new(result,
                           gb_report_read(cell->report.data, cell->report.length, store, call));
    json_object_set_new(result, "context_fresh",
                        json_boolean(cell->began_context || !cell->context_lives));
    if (!cell->context_lives)
        json_object_set_new(result, "error",
                            json_pack("{s:s, s:o, s:s}", "name", "ContextEnded", "value",
                                      describe_end(call, cell, language), "traceback", ""));
    const char *end = !cell->context_lives ? "context_ended"
                      : call->killed_by    ? "interrupted"
                      : call->exit_code    ? "error"
                                           : "ok";
    gb_metric_add(call->worker->metrics, &cells, end, 1);
    if (cell->began_context)
        gb_metric_add(call->worker->metrics, &started, language, 1);
}

/* The same digest again replays the bridge's calls of a cell that was stopped for an approval. */
static void digest_cell(const gb_cell *cell, const json_t *env, char sha256[GB_SHA256_SIZE])
{
    json_auto_t *identity = json_pack("[s, s, O?]", cell->context, cell->code, env);
    GB_AUTO_FREE char *text = json_dumps(identity, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text)
        abort(); /* out of memory */
    gb_sha256(text, strlen(text), sha256);
}

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    const char *language = gb_member_text(arguments, "language");
    const char *name = gb_member_text(arguments, "context");
    language = language ? language : gb_cell_languages[0];
    GB_AUTO_FREE char *context = gb_format("%s/%s", language, name ? name : "default");
    GB_CLEANUP(release_cell)
    gb_cell cell = {context, gb_member_text(arguments, "code"),
                    .restart = gb_member_flag(arguments, "restart")};
    GB_AUTO_LAUNCH launch = {0};
    GB_AUTO_BUFFER input = {0};
    if (!gb_launch_read(call, arguments, &launch, err))
        return false;
    gb_interpreter_pack(language, &launch.argv, &input);
    GB_AUTO_CONSENT consent = {launch.grant, .in_sandbox = true};
    gb_command_request request = {gb_launch_command(&launch), .consent = &consent, .cell = &cell};
    request.command.stdin_data = input.length ? input.data : "";
    request.command.stdin_size = input.length;
    request.command.truncate_output = gb_command_truncates(arguments);
    char sha256[GB_SHA256_SIZE];
    digest_cell(&cell, json_object_get(arguments, "env"), sha256);
    if (!gb_run_call_bridged(call, &request, sha256, arguments, result, err))
        return false;
    describe(call, &cell, language, *result);
    return true;
}

const gb_tool gb_tool_run_code = {
    .name = "sandbox.run_code",
    .description =
        "Runs code like a notebook cell, in Python by default: variables, imports and the working "
        "directory last between calls. Prefer it for analysis. Returns the output, the last "
        "expression's value and any figures. With IPython, !cmd and %magic work. A timeout "
        "interrupts the code and keeps the variables; context_fresh says that they are gone.",
    .scope = GB_SCOPE_SANDBOX_EXECUTE,
    .side_effect = "CODE_EXECUTION",
    .risk = "HIGH",
    .idempotency = "NON_IDEMPOTENT",
    .arguments = argument_fields,
    .result = result_fields,
    .run = run,
};
