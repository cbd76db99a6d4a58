/* glovebox exec: a process in a run that exists, beside whatever else runs there. */
#include "base/error.h"
#include "base/id.h"
#include "cli/attach/attach.h"
#include "cli/run/settings.h"
#include "cli/run/verdict.h"
#include "cli/runs.h"
#include "cli/verb.h"

#include <stdio.h>

typedef struct exec_options {
    gb_command_options command;
    bool detach;
} exec_options;

static bool call_tool(const gb_job *job, const char *route, const json_t *arguments, json_t **reply,
                      gb_error *err)
{
    GB_AUTO_FREE char *target = gb_run_target(job->run_id, route);
    return gb_client_send(job->client, &(gb_request){"POST", target, .json = arguments}, reply,
                          err);
}

static bool start_detached(const gb_job *job, const gb_call_settings *call, gb_error *err)
{
    json_auto_t *arguments = gb_process_arguments(call);
    json_auto_t *started = NULL;
    if (!call_tool(job, "tools/process.start", arguments, &started, err))
        return false;
    const char *id = gb_json_string(json_object_get(started, "process_id"));
    if (!gb_is_id(id))
        return GB_FAIL(err, GB_INTERNAL, "the server started a process without a valid process_id");
    puts(id);
    json_auto_t *end = json_pack("{s:s, s:b}", "process_id", id, "end", 1);
    return call->with_stdin || call->with_terminal ||
           call_tool(job, "tools/process.write", end, NULL, err) ||
           GB_WRAP(err, "it has started, but its input is still open");
}

static bool fetch_run(gb_job *job, gb_error *err)
{
    GB_AUTO_FREE char *target = gb_format("/v1/runs/%s", job->run_id);
    return job->run || gb_client_get(job->client, target, &job->run, err);
}

static bool find_program(gb_job *job, const gb_command_options *options, const char *program,
                         gb_call_settings *call, gb_error *err)
{
    if (!gb_program_needs_workdir(options, program))
        return true;
    if (!fetch_run(job, err))
        return false;
    if (json_is_true(json_object_get(job->run, "root")))
        gb_take_program_from_workdir(program, call);
    return true;
}

static bool run_attached(gb_job *job, const gb_call_settings *call, int *exit_code, gb_error *err)
{
    json_auto_t *result = NULL;
    gb_client_set_watch(job->client, &(gb_client_watch){job->signals, gb_job_attend, job});
    if (!gb_attach_process(job, call, &result, err))
        return false;
    /* Explaining a kill takes the run's limits. */
    if (json_is_string(json_object_get(result, "killed_by")))
        fetch_run(job, err);
    return gb_verdict(job, call, result, exit_code, err);
}

static bool exec(gb_invocation *invocation, gb_error *err)
{
    const exec_options *options = invocation->options;
    GB_CLEANUP(gb_job_release) gb_job job = {.signals = -1};
    gb_call_settings call = {0};
    bool done = gb_run_named(invocation->operands[0], job.run_id, err) &&
                gb_read_command(&options->command, invocation->operands + 1, &call, err) &&
                gb_client_open_default(&job.client, err) &&
                find_program(&job, &options->command, invocation->operands[1], &call, err) &&
                (options->detach ? start_detached(&job, &call, err)
                                 : gb_job_take_signals(&job, err) &&
                                       run_attached(&job, &call, &invocation->exit_code, err));
    json_decref(call.arguments);
    if (job.abandoned)
        invocation->exit_code = 128 + job.signal;
    return done || job.abandoned || gb_run_advise(err);
}

static const gb_option options[] = {
    GB_COMMAND_OPTIONS(exec_options),
    {"detach", GB_OPTION_FLAG, offsetof(exec_options, detach), .letter = 'd',
     .help = "leave it running, and print its process id"},
    {"timeout", GB_OPTION_TEXT, offsetof(exec_options, command.timeout), "SECONDS",
     .help = "kill the command after this long (never by default)"},
};

static const gb_action action = {
    .operands = "RUN -- COMMAND [ARGUMENT]...",
    .summary = "Run a command in the sandbox of a run",
    .options = options,
    .option_count = GB_COUNT(options),
    .options_size = sizeof(exec_options),
    .operands_min = 2,
    .operands_max = SIZE_MAX,
    .operand_ends_options = true,
    .leading_operands = 1,
    .failure_code = GB_EXIT_OWN_FAILURE,
    .run = exec,
};

const gb_verb gb_verb_exec = {&action, 1};
