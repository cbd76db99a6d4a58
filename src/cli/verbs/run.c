/* glovebox run: one command in a run of its own, through the HTTP API alone. */
#include "base/error.h"
#include "cli/attach/attach.h"
#include "cli/inputs.h"
#include "cli/listing.h"
#include "cli/outputs.h"
#include "cli/private_server.h"
#include "cli/run/settings.h"
#include "cli/run/verdict.h"
#include "cli/runs.h"
#include "cli/verb.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#define USUAL_WALL_CLOCK_SECONDS 300
/* Frees the sandbox soon if we are killed. Not with --out, whose files must outlast a pager. */
#define SHORT_LEASE_SECONDS 60

typedef struct run_options {
    gb_command_options command;
    bool json, root;
    gb_strings in, allow;
    const char *out, *memory, *image, *config, *snapshot, *keep;
} run_options;

/* The options, checked before any server is troubled. */
typedef struct plan {
    json_t *settings; /* of the run */
    gb_call_settings call;
    gb_inputs *inputs;
    gb_outputs *outputs; /* or NULL */
} plan;

static void release_plan(plan *p)
{
    json_decref(p->settings);
    json_decref(p->call.arguments);
    gb_inputs_free(p->inputs);
    gb_outputs_free(p->outputs);
}

static bool keeps(const run_options *options)
{
    return options->keep && strcmp(options->keep, "nothing") != 0;
}

static bool read_settings(const run_options *options, plan *p, gb_error *err)
{
    if (!gb_read_run_options(options->image, options->memory, options->root, &p->settings, err))
        return false;
    gb_set_run_origin(p->settings, options->snapshot, options->keep);
    if (!options->out && !keeps(options))
        json_object_set_new(p->settings, "lease_seconds", json_integer(SHORT_LEASE_SECONDS));
    if (p->call.timeout_seconds > USUAL_WALL_CLOCK_SECONDS)
        gb_set_run_limit(p->settings, "wall_clock_seconds", p->call.timeout_seconds);
    return true;
}

static bool make_plan(const gb_invocation *invocation, plan *p, gb_error *err)
{
    const run_options *options = invocation->options;
    if (options->command.tty && options->json)
        return GB_FAIL(err, GB_BAD_REQUEST, "--json collects the output, so it cannot go with -t");
    if (!gb_read_command(&options->command, invocation->operands, &p->call, err))
        return false;
    if (options->root && gb_program_needs_workdir(&options->command, invocation->operands[0]))
        gb_take_program_from_workdir(invocation->operands[0], &p->call);
    p->call.collect = options->json;
    if (options->allow.count > 0)
        json_object_set_new(p->call.arguments, "network", json_true());
    return read_settings(options, p, err) && gb_inputs_gather(&options->in, &p->inputs, err) &&
           (!options->out || gb_outputs_open(options->out, &p->outputs, err));
}

/* A run with the server's own limits can take a warm sandbox, so a usual timeout asks for none.
 * Only if the operator's default turns out to be shorter is the run made again. */
static bool create_run(gb_job *job, const plan *p, gb_error *err)
{
    if (!gb_job_create_run(job, p->settings, err))
        return false;
    if (gb_job_limit(job, "wall_clock_seconds") >= p->call.timeout_seconds)
        return true;
    gb_set_run_limit(p->settings, "wall_clock_seconds", p->call.timeout_seconds);
    return gb_job_finish_run(job, err) && gb_job_create_run(job, p->settings, err);
}

static bool carry_out(gb_job *job, const plan *p, json_t **result, int *exit_code, gb_error *err)
{
    return create_run(job, p, err) && gb_inputs_upload(p->inputs, job->client, job->run_id, err) &&
           (p->call.with_terminal ? gb_attach_process : gb_call_command)(job, &p->call, result,
                                                                         err) &&
           gb_verdict(job, &p->call, *result, exit_code, err) &&
           (!p->outputs || gb_outputs_fetch(p->outputs, job->client, job->run_id, *result, err));
}

/* A private server's store goes with it, so snapshots need one that lasts. */
static bool reach_server(const run_options *options, gb_job *job, gb_private_server **server,
                         gb_error *err)
{
    if ((options->snapshot || keeps(options)) &&
        (options->config || !(gb_client_has_url() || gb_default_server_exists())))
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "--keep and --snapshot need a server that goes on running: start one with "
                       "\"glovebox setup\" or \"glovebox serve\", and leave --config out");
    return gb_reach_server(options->config, &options->allow, job->signals, &job->client, server,
                           err);
}

/* The run is not finished even if this fails, since its sandbox then still holds the work. */
static bool suspend(gb_job *job, gb_error *err)
{
    if (!job->run)
        return true;
    json_decref(GB_TAKE(job->run));
    gb_client_set_watch(job->client, NULL);
    if (!gb_client_await_on_run(job->client, job->run_id, "suspend", NULL, NULL, err))
        return GB_WRAP(err, "cannot suspend run %s", job->run_id);
    fprintf(stderr, "glovebox: the run is kept, and \"glovebox resume %s\" goes on with it\n",
            job->run_id);
    return true;
}

/* Trouble in cleaning up is shown, but does not change what became of the command. */
static void clean_up(gb_job *job, gb_private_server *server)
{
    gb_error err = {0};
    if (!gb_job_finish_run(job, &err))
        fprintf(stderr, "glovebox: %s\n", err.message);
    gb_client_free(GB_TAKE(job->client));
    if (!gb_private_server_stop(server, &err))
        fprintf(stderr, "glovebox: %s\n", err.message);
}

static bool run_job(gb_invocation *invocation, json_t **result, gb_error *err)
{
    const run_options *options = invocation->options;
    GB_CLEANUP(release_plan) plan p = {0};
    GB_CLEANUP(gb_job_release) gb_job job = {.signals = -1};
    gb_private_server *server = NULL;
    if (!make_plan(invocation, &p, err) || !gb_job_take_signals(&job, err) ||
        !reach_server(options, &job, &server, err))
        return false;
    bool done = carry_out(&job, &p, result, &invocation->exit_code, err);
    gb_error refusal;
    if (keeps(options) && !suspend(&job, &refusal)) {
        fprintf(stderr, "glovebox: %s\n", refusal.message);
        invocation->exit_code = GB_EXIT_OWN_FAILURE;
    }
    clean_up(&job, server);
    if (job.signal)
        invocation->exit_code = 128 + job.signal;
    return done || job.abandoned;
}

/* The result, an error as the API words it, or both if --out failed. Nothing is left to clean up,
 * so signals may have their usual effect while a slow reader holds this up. */
static bool print_json(json_t *result, const gb_error *failure, gb_error *err)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
    json_auto_t *shown = result ? json_incref(result) : json_object();
    if (failure)
        json_object_set_new(shown, "error",
                            json_pack("{s:s, s:o}", "code", gb_status_name(failure->status),
                                      "message",
                                      gb_json_text(failure->message, strlen(failure->message))));
    if (json_object_size(shown) > 0)
        gb_print_json(shown);
    if (fflush(stdout) != 0 || ferror(stdout))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write to stdout");
    return !failure;
}

static bool run(gb_invocation *invocation, gb_error *err)
{
    const run_options *options = invocation->options;
    json_auto_t *result = NULL;
    bool done = run_job(invocation, &result, err);
    return options->json ? print_json(result, done ? NULL : err, err) : done;
}

#define FIELD(name) offsetof(run_options, name)

static const gb_option options[] = {
    GB_COMMAND_OPTIONS(run_options),
    {"in", GB_OPTION_STRINGS, FIELD(in), "PATH",
     .help = "copy a file or directory into /workspace"},
    {"out", GB_OPTION_TEXT, FIELD(out), "DIR",
     .help = "write the files that the command changed under DIR"},
    {"json", GB_OPTION_FLAG, FIELD(json), .help = "print one JSON result that holds the output"},
    {"timeout", GB_OPTION_TEXT, FIELD(command.timeout), "SECONDS",
     .help = "kill the command after this long (usually 300; none with -t)"},
    {"memory", GB_OPTION_TEXT, FIELD(memory), "SIZE",
     .help = "the sandbox's memory, such as 512MiB (usually 2GiB)"},
    {"image", GB_OPTION_TEXT, FIELD(image), "NAME", .help = "the image to run in (usually base)"},
    {"snapshot", GB_OPTION_TEXT, FIELD(snapshot), "ID|NAME", .help = "start from this snapshot"},
    {"keep", GB_OPTION_TEXT, FIELD(keep), "WHAT",
     .help = "suspend the run afterwards, with its files or its memory too"},
    {"root", GB_OPTION_FLAG, FIELD(root), .help = "be root inside, with all of / writable"},
    {"allow", GB_OPTION_STRINGS, FIELD(allow), "HOST:PORT",
     .help = "let the command reach this host (private server only)"},
    {"config", GB_OPTION_TEXT, FIELD(config), "FILE",
     .help = "start a private server with this configuration"},
};

static const gb_action action = {
    .operands = "COMMAND [ARGUMENT]...",
    .summary = "Run a command in a new sandbox",
    .options = options,
    .option_count = GB_COUNT(options),
    .options_size = sizeof(run_options),
    .operands_min = 1,
    .operands_max = SIZE_MAX,
    .operand_ends_options = true,
    .failure_code = GB_EXIT_OWN_FAILURE,
    .run = run,
};

const gb_verb gb_verb_run = {&action, 1};
