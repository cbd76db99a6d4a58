/* glovebox run: one command in a run of its own, through the HTTP API alone. */
#include "base/error.h"
#include "base/text.h"
#include "cli/inputs.h"
#include "cli/outputs.h"
#include "cli/private_server.h"
#include "cli/run/verdict.h"
#include "cli/verb.h"
#include "config/config.h"

#include <glovebox/workspace.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#define USUAL_WALL_CLOCK_SECONDS 300
#define TIMEOUT_DIGITS_MAX 9
/* Frees the sandbox soon if we are killed. Not with --out, whose files must outlast a pager. */
#define SHORT_LEASE_SECONDS 60

typedef struct run_options {
    bool interactive, json;
    gb_strings in, allow;
    const char *out, *timeout, *memory, *image, *config;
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
    json_decref(p->call.command);
    gb_inputs_free(p->inputs);
    gb_outputs_free(p->outputs);
}

static void set_limit(json_t *settings, const char *name, uint64_t value)
{
    if (!json_object_get(settings, "limits"))
        json_object_set_new(settings, "limits", json_object());
    json_object_set_new(json_object_get(settings, "limits"), name,
                        json_integer((json_int_t)GB_MIN(value, (uint64_t)INT64_MAX)));
}

static bool read_timeout(const char *text, uint64_t *seconds, gb_error *err)
{
    size_t digits = strspn(text, "0123456789");
    *seconds = strtoull(text, NULL, 10);
    if (!text[digits] && digits <= TIMEOUT_DIGITS_MAX && *seconds > 0)
        return true;
    GB_AUTO_FREE char *shown = gb_printable(text);
    return GB_FAIL(err, GB_BAD_REQUEST,
                   "--timeout takes a whole number of seconds from 1, not \"%s\"", shown);
}

static bool read_settings(const run_options *options, plan *p, gb_error *err)
{
    p->settings = json_pack("{s:s}", "on_workspace_loss", "fail");
    if (!options->out)
        json_object_set_new(p->settings, "lease_seconds", json_integer(SHORT_LEASE_SECONDS));
    if (options->image)
        json_object_set_new(p->settings, "image", gb_json_name(options->image));
    if (options->memory) {
        uint64_t bytes;
        if (!gb_parse_size(options->memory, &bytes, err))
            return GB_WRAP(err, "--memory");
        set_limit(p->settings, "memory_bytes", bytes);
    }
    if (options->timeout && !read_timeout(options->timeout, &p->call.timeout_seconds, err))
        return false;
    if (p->call.timeout_seconds > USUAL_WALL_CLOCK_SECONDS)
        set_limit(p->settings, "wall_clock_seconds", p->call.timeout_seconds);
    return true;
}

/* The API takes only an absolute path or a bare name, and people write ./script. */
static char *program_path(const char *given)
{
    if (given[0] == '/' || !strchr(given, '/'))
        return gb_copy_string(given);
    return gb_format(GB_WORKSPACE_ROOT "/%s", given + (gb_starts_with(given, "./") ? 2 : 0));
}

static bool make_plan(const gb_invocation *invocation, plan *p, gb_error *err)
{
    const run_options *options = invocation->options;
    p->call = (gb_call_settings){json_array(), 0, options->interactive, options->json,
                                 options->allow.count > 0};
    GB_AUTO_FREE char *program = program_path(invocation->operands[0]);
    for (size_t i = 0; i < invocation->operand_count; i++)
        if (json_array_append_new(p->call.command,
                                  json_string(i ? invocation->operands[i] : program)))
            return GB_FAIL(err, GB_BAD_REQUEST,
                           "word %zu of the command is not UTF-8: pass such bytes with -i or --in",
                           i + 1);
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
    set_limit(p->settings, "wall_clock_seconds", p->call.timeout_seconds);
    return gb_job_finish_run(job, err) && gb_job_create_run(job, p->settings, err);
}

static bool carry_out(gb_job *job, const plan *p, json_t **result, int *exit_code, gb_error *err)
{
    return create_run(job, p, err) && gb_inputs_upload(p->inputs, job->client, job->run_id, err) &&
           gb_call_command(job, &p->call, result, err) &&
           gb_verdict(job, &p->call, *result, exit_code, err) &&
           (!p->outputs || gb_outputs_fetch(p->outputs, job->client, job->run_id, *result, err));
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
        !gb_reach_server(options->config, &options->allow, job.signals, &job.client, &server, err))
        return false;
    bool done = carry_out(&job, &p, result, &invocation->exit_code, err);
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
    if (json_object_size(shown) > 0 &&
        (json_dumpf(shown, stdout, JSON_COMPACT) != 0 || puts("") < 0 || fflush(stdout) != 0))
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
    {"interactive", GB_OPTION_FLAG, FIELD(interactive), .letter = 'i',
     .help = "pass stdin on to the command"},
    {"in", GB_OPTION_STRINGS, FIELD(in), "PATH",
     .help = "copy a file or directory into /workspace"},
    {"out", GB_OPTION_TEXT, FIELD(out), "DIR",
     .help = "write the files that the command changed under DIR"},
    {"json", GB_OPTION_FLAG, FIELD(json), .help = "print one JSON result that holds the output"},
    {"timeout", GB_OPTION_TEXT, FIELD(timeout), "SECONDS",
     .help = "kill the command after this long (usually 300)"},
    {"memory", GB_OPTION_TEXT, FIELD(memory), "SIZE",
     .help = "the sandbox's memory, such as 512MiB (usually 2GiB)"},
    {"image", GB_OPTION_TEXT, FIELD(image), "NAME", .help = "the image to run in (usually base)"},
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
