/* glovebox cp: a file or a tree into or out of a sandbox, by the rules of `docker cp`. */
#include "base/error.h"
#include "base/text.h"
#include "cli/copy/remote.h"
#include "cli/run/job.h"
#include "cli/runs.h"
#include "cli/verb.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

typedef struct cp_options {
    bool follow;
} cp_options;

typedef struct copy {
    const char *source, *destination; /* without the run */
    bool follow;
    gb_remote remote;
    char *directory, *top; /* where the source goes, as a sink takes it */
} copy;

static void release_copy(copy *c)
{
    gb_client_free(c->remote.client);
    free(c->directory);
    free(c->top);
}

/* The last name of a path, for free(). It is "" for a path that stands for a directory's contents.
 * `parent`, unless NULL, gets what comes before it. */
static char *last_name(const char *path, char **parent)
{
    size_t end = strlen(path), start;
    while (end > 0 && path[end - 1] == '/')
        end--;
    for (start = end; start > 0 && path[start - 1] != '/';)
        start--;
    if (parent)
        *parent = start ? gb_copy_bytes(path, start) : gb_copy_string(".");
    bool is_dots = end - start <= 2 && strncmp(path + start, "..", end - start) == 0;
    return gb_copy_bytes(path + start, is_dots ? 0 : end - start);
}

static bool names_directory(const char *path)
{
    GB_AUTO_FREE char *name = last_name(path, NULL);
    return !*name || gb_ends_with(path, "/");
}

/* The source goes into a destination that is a directory, and otherwise takes its name. `there` is
 * the destination's mode, or 0 if it does not exist. */
static bool place(copy *c, mode_t there, gb_error *err)
{
    if (S_ISDIR(there))
        c->directory = gb_copy_string(c->destination);
    c->top = S_ISDIR(there) ? last_name(c->source, NULL) : last_name(c->destination, &c->directory);
    return S_ISDIR(there) || *c->top ||
           GB_FAIL(err, GB_NOT_FOUND, "there is no directory %s", c->destination);
}

static bool check_kinds(const copy *c, bool is_directory, mode_t there, gb_error *err)
{
    if (!is_directory && names_directory(c->source))
        return GB_FAIL(err, GB_BAD_REQUEST, "%s is not a directory", c->source);
    if (is_directory && there && !S_ISDIR(there))
        return GB_FAIL(err, GB_BAD_REQUEST, "cannot copy a directory to the file %s",
                       c->destination);
    return is_directory || S_ISDIR(there) || !names_directory(c->destination) ||
           GB_FAIL(err, GB_NOT_FOUND, "there is no directory %s", c->destination);
}

static bool require_directory(const copy *c, const char *path, gb_error *err)
{
    GB_CLEANUP(gb_remote_status_release) gb_remote_status status = {0};
    return gb_remote_stat(&c->remote, path, true, &status, err) &&
           (S_ISDIR(status.mode) || GB_FAIL(err, GB_BAD_REQUEST, "%s is not a directory", path));
}

static bool copy_in(copy *c, gb_error *err)
{
    if (strcmp(c->source, "-") == 0)
        return gb_client_open_default(&c->remote.client, err) &&
               require_directory(c, c->destination, err) &&
               gb_remote_upload(&c->remote, c->destination, NULL, "", err);
    GB_AUTO(gb_inputs) *inputs = NULL;
    GB_CLEANUP(gb_remote_status_release) gb_remote_status there = {0};
    return gb_inputs_gather_tree(c->source, c->follow, &inputs, err) &&
           gb_client_open_default(&c->remote.client, err) &&
           (gb_remote_stat(&c->remote, c->destination, true, &there, err) ||
            err->status == GB_NOT_FOUND) &&
           check_kinds(c, gb_inputs_is_directory(inputs), there.mode, err) &&
           place(c, there.mode, err) && (there.mode || require_directory(c, c->directory, err)) &&
           gb_remote_upload(&c->remote, c->directory, inputs, c->top, err);
}

static bool download(const copy *c, mode_t there, const gb_sink *sink, gb_error *err)
{
    GB_CLEANUP(gb_remote_status_release) gb_remote_status status = {0};
    return gb_remote_stat(&c->remote, c->source, c->follow, &status, err) &&
           check_kinds(c, S_ISDIR(status.mode), there, err) &&
           gb_remote_download(&c->remote, c->source, &status, sink, err);
}

static bool copy_to_stdout(copy *c, gb_error *err)
{
    if (isatty(STDOUT_FILENO))
        return GB_FAIL(err, GB_BAD_REQUEST, "- writes a tar stream: send it to a pipe or a file");
    c->top = last_name(c->source, NULL);
    GB_CLEANUP(gb_sink_release) gb_sink sink = gb_tar_sink(STDOUT_FILENO, c->top);
    return gb_client_open_default(&c->remote.client, err) && download(c, S_IFDIR, &sink, err);
}

/* Signals are taken so that no half of a file stays behind. */
static bool copy_out(copy *c, int *exit_code, gb_error *err)
{
    struct stat there = {0};
    if (stat(c->destination, &there) != 0 && errno != ENOENT)
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot write to %s", c->destination);
    if (there.st_mode && !S_ISDIR(there.st_mode) && !S_ISREG(there.st_mode))
        return GB_FAIL(err, GB_BAD_REQUEST, "%s is a pipe, socket or device: - writes to stdout",
                       c->destination);
    GB_AUTO(gb_outputs) *outputs = NULL;
    GB_CLEANUP(gb_job_release) gb_job job = {.signals = -1};
    if (!place(c, there.st_mode, err) ||
        !gb_outputs_open_tree(c->directory, c->top, &outputs, err) ||
        !gb_job_take_signals(&job, err) || !gb_client_open_default(&c->remote.client, err))
        return false;
    gb_client_set_watch(c->remote.client, &(gb_client_watch){job.signals, gb_job_attend, &job});
    GB_CLEANUP(gb_sink_release) gb_sink sink = gb_directory_sink(outputs, c->top);
    bool done = download(c, there.st_mode, &sink, err);
    *exit_code = job.abandoned ? 128 + job.signal : 0;
    return done || job.abandoned;
}

/* The colon of RUN:PATH, or NULL for a local path. */
static const char *colon_of(const char *operand)
{
    const char *mark = strpbrk(operand, ":/");
    return mark && *mark == ':' && *operand != '.' ? mark : NULL;
}

static bool cp(gb_invocation *invocation, gb_error *err)
{
    const char *source = invocation->operands[0], *destination = invocation->operands[1];
    const char *outward = colon_of(source), *inward = colon_of(destination);
    if (!outward == !inward || !*source || !*destination)
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "give one local path and one RUN:PATH, and write ./a:b for a local name "
                       "with a colon");
    GB_CLEANUP(release_copy)
    copy c = {.source = outward ? outward + 1 : source,
              .destination = inward ? inward + 1 : destination};
    c.follow = ((const cp_options *)invocation->options)->follow || names_directory(c.source);
    const char *remote = outward ? source : destination;
    GB_AUTO_FREE char *run_id = gb_copy_bytes(remote, strcspn(remote, ":"));
    if (!gb_run_named(run_id, c.remote.run_id, err))
        return false;
    return (inward                          ? copy_in(&c, err)
            : strcmp(destination, "-") == 0 ? copy_to_stdout(&c, err)
                                            : copy_out(&c, &invocation->exit_code, err)) ||
           gb_run_advise(err);
}

static const gb_option options[] = {
    {"follow-link", GB_OPTION_FLAG, offsetof(cp_options, follow), .letter = 'L',
     .help = "if SOURCE is a link, copy what it points to"},
};

static const gb_action action = {
    .operands = "SOURCE DESTINATION",
    .summary = "Copy between a local path, or - for a tar stream, and RUN:PATH",
    .options = options,
    .option_count = GB_COUNT(options),
    .options_size = sizeof(cp_options),
    .operands_min = 2,
    .operands_max = 2,
    .run = cp,
};

const gb_verb gb_verb_cp = {&action, 1};
