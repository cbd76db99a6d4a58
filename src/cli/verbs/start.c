/* glovebox start: a run that outlasts this command. No process stays behind to renew its lease, so
 * the lease is long, and each use of the run renews it. */
#include "base/error.h"
#include "cli/inputs.h"
#include "cli/numbers.h"
#include "cli/run/settings.h"
#include "cli/verb.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define USUAL_LEASE_SECONDS 3600

typedef struct start_options {
    gb_strings credentials, env, in, labels;
    const char *lease, *hold, *memory, *image, *snapshot, *keep;
    bool root, network, install_packages;
} start_options;

static bool read_labels(const gb_strings *given, json_t *settings, gb_error *err)
{
    json_t *labels = json_object();
    json_object_set_new(settings, "labels", labels);
    for (size_t i = 0; i < given->count; i++) {
        const char *label = given->items[i];
        size_t length = strcspn(label, "=");
        if (!length || !label[length] ||
            json_object_setn_new(labels, label, length, json_string(label + length + 1)))
            return GB_FAIL(err, GB_BAD_REQUEST, "--label takes KEY=VALUE in UTF-8, not \"%s\"",
                           label);
    }
    return true;
}

static bool read_egress_options(const start_options *options, json_t *settings, gb_error *err)
{
    uint64_t seconds;
    gb_read_credentials(&options->credentials, settings);
    if (options->network)
        json_object_set_new(settings, "network", json_true());
    if (options->install_packages)
        json_object_set_new(settings, "install_packages", json_true());
    if (!options->hold)
        return true;
    if (!gb_read_seconds("--approval-hold", options->hold, &seconds, err))
        return false;
    json_object_set_new(settings, "approval_hold_seconds", json_integer((json_int_t)seconds));
    return true;
}

static bool announce(const char *run_id, uint64_t lease_seconds, gb_error *err)
{
    if (puts(run_id) < 0 || fflush(stdout) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write to stdout");
    if (isatty(STDERR_FILENO))
        fprintf(stderr,
                "glovebox: its sandbox lasts until \"glovebox cancel\", %" PRIu64
                " s without use, or the server's hard cap\n",
                lease_seconds);
    return true;
}

static bool start(gb_invocation *invocation, gb_error *err)
{
    const start_options *options = invocation->options;
    json_auto_t *settings = NULL;
    GB_AUTO(gb_inputs) *inputs = NULL;
    GB_CLEANUP(gb_job_release) gb_job job = {.signals = -1};
    uint64_t lease = USUAL_LEASE_SECONDS;
    if (!gb_read_run_options(options->image, options->memory, options->root, &settings, err) ||
        !gb_read_variables(&options->env, settings, err) ||
        !read_egress_options(options, settings, err) ||
        !read_labels(&options->labels, settings, err) ||
        (options->lease && !gb_read_seconds("--lease", options->lease, &lease, err)) ||
        !gb_inputs_gather(&options->in, &inputs, err) || !gb_job_take_signals(&job, err) ||
        !gb_client_open_default(&job.client, err))
        return false;
    gb_set_run_origin(settings, options->snapshot, options->keep);
    json_object_set_new(settings, "lease_seconds", json_integer((json_int_t)lease));
    if (gb_job_create_run(&job, settings, err) &&
        gb_inputs_upload(inputs, job.client, job.run_id, err) && announce(job.run_id, lease, err))
        return true;
    gb_job_finish_run(&job, &(gb_error){0});
    invocation->exit_code = 128 + job.signal;
    return job.abandoned;
}

#define FIELD(name) offsetof(start_options, name)

static const gb_option options[] = {
    {"env", GB_OPTION_STRINGS, FIELD(env), "NAME[=VALUE]", .letter = 'e',
     .help = "set a variable for every command of the run"},
    {"in", GB_OPTION_STRINGS, FIELD(in), "PATH", .help = "begin with this in /workspace"},
    {"label", GB_OPTION_STRINGS, FIELD(labels), "KEY=VALUE", .help = "label the run"},
    {"lease", GB_OPTION_TEXT, FIELD(lease), "SECONDS",
     .help = "destroy the sandbox after this long without use (3600)"},
    {"snapshot", GB_OPTION_TEXT, FIELD(snapshot), "ID|NAME", .help = "start from this snapshot"},
    {"keep", GB_OPTION_TEXT, FIELD(keep), "WHAT",
     .help = "keep its files, or its memory too, over pauses and restarts"},
    {"root", GB_OPTION_FLAG, FIELD(root), .help = "be root inside, with all of / writable"},
    {"network", GB_OPTION_FLAG, FIELD(network), .help = "let every command reach the listed hosts"},
    {"credential", GB_OPTION_STRINGS, FIELD(credentials), "NAME",
     .help = "the same, with this key added outside the sandbox"},
    {"install-packages", GB_OPTION_FLAG, FIELD(install_packages),
     .help = "let every command reach the listed package registries"},
    {"approval-hold", GB_OPTION_TEXT, FIELD(hold), "SECONDS",
     .help = "let a command wait this long for an approval"},
    {"memory", GB_OPTION_TEXT, FIELD(memory), "SIZE", .help = "its memory, such as 512MiB"},
    {"image", GB_OPTION_TEXT, FIELD(image), "NAME", .help = "its image (usually base)"},
};

static const gb_action action = {
    .summary = "Start a run for exec, cp and forward, and print its id",
    .options = options,
    .option_count = GB_COUNT(options),
    .options_size = sizeof(start_options),
    .run = start,
};

const gb_verb gb_verb_start = {&action, 1};
