/* glovebox artifact: uploads, downloads, lists and deletes artifacts. */
#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "base/signals.h"
#include "base/text.h"
#include "cli/broker.h"
#include "cli/client.h"
#include "cli/listing.h"
#include "cli/transfer.h"
#include "cli/verb.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct artifact_options {
    const char *filename, *media_type, *origin, *run, *out;
    bool json, quiet;
} artifact_options;

static const char *text_of(const json_t *artifact, const char *field, const char *fallback)
{
    const char *text = gb_json_string(json_object_get(artifact, field));
    return text ? text : fallback;
}

/* For free(). */
static char *target_of(const char *artifact_id, const char *rest)
{
    GB_AUTO_BUFFER encoded = {0};
    gb_append_url_encoded(&encoded, artifact_id);
    return gb_format("/v1/artifacts/%s%s", encoded.length ? encoded.data : "-", rest);
}

static bool delete_artifact(gb_client *client, const char *artifact_id, gb_error *err)
{
    GB_AUTO_FREE char *target = target_of(artifact_id, "");
    return gb_client_send(client, &(gb_request){"DELETE", .target = target}, NULL, err);
}

static bool print_json(const json_t *value)
{
    gb_print_json(value);
    return true;
}

/* `size` is 0 for standard input, and for whatever else does not know its own. */
static bool open_input(const char *path, int *fd, uint64_t *size, gb_error *err)
{
    bool is_stdin = strcmp(path, "-") == 0;
    *fd = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    GB_AUTO_FREE char *shown = gb_printable(path);
    struct stat status;
    if (*fd < 0 || fstat(*fd, &status) != 0)
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot read %s", shown);
    if (S_ISDIR(status.st_mode))
        return GB_FAIL(err, GB_BAD_REQUEST, "%s is a directory: pack it first, with tar", shown);
    *size = S_ISREG(status.st_mode) && !is_stdin ? (uint64_t)status.st_size : 0;
    return true;
}

static bool put(gb_invocation *invocation, gb_error *err)
{
    const artifact_options *options = invocation->options;
    const char *path = invocation->operands[0];
    GB_AUTO_CLOSE int fd = -1;
    GB_AUTO(gb_client) *client = NULL;
    uint64_t size = 0;
    if (!open_input(path, &fd, &size, err) || !gb_client_open_default(&client, err))
        return false;
    const char *own_name = strcmp(path, "-") == 0 ? "stdin" : basename(path);
    GB_AUTO_FREE char *filename = gb_escape_name(options->filename ? options->filename : own_name);
    GB_AUTO_BUFFER target = {0};
    gb_buffer_append_text(&target, "/v1/artifacts?filename=");
    gb_append_url_encoded(&target, filename);
    gb_add_parameter(&target, "media_type", options->media_type);
    gb_add_parameter(&target, "origin", options->origin);
    gb_add_parameter(&target, "run_id", options->run);
    GB_CLEANUP(gb_transfer_end) gb_transfer moving = gb_transfer_start(fd, size, options->quiet);
    const gb_request request = {"POST", target.data, .context = &moving,
                                .produce = gb_transfer_produce,
                                .upload_size = size ? (int64_t)size : GB_UNKNOWN_SIZE};
    json_auto_t *ref = NULL;
    if (!gb_client_send(client, &request, &ref, err))
        return false;
    GB_AUTO_FREE char *id = gb_printable(text_of(ref, "artifact_id", ""));
    gb_error ignored;
    if (!gb_transfer_verify(&moving, text_of(ref, "sha256", ""), err)) {
        delete_artifact(client, id, &ignored);
        return false;
    }
    return options->json ? print_json(ref) : puts(id) >= 0;
}

static bool download(gb_client *client, const gb_invocation *invocation, int fd, gb_error *err)
{
    const artifact_options *options = invocation->options;
    GB_AUTO_FREE char *about = target_of(invocation->operands[0], "");
    GB_AUTO_FREE char *content = target_of(invocation->operands[0], "/content");
    json_auto_t *artifact = NULL;
    if (!gb_client_get(client, about, &artifact, err))
        return false;
    uint64_t size = (uint64_t)json_integer_value(json_object_get(artifact, "size_bytes"));
    GB_CLEANUP(gb_transfer_end) gb_transfer moving = gb_transfer_start(fd, size, options->quiet);
    const gb_request request = {"GET", content, .context = &moving, .consume = gb_transfer_consume};
    if (gb_client_send(client, &request, NULL, err))
        return gb_transfer_verify(&moving, text_of(artifact, "sha256", ""), err);
    if (err->status == GB_OUTCOME_UNKNOWN)
        return GB_FAIL(err, GB_OUTCOME_UNKNOWN,
                       "the download broke off after %" PRIu64 " of %" PRIu64 " bytes: the server "
                       "was lost, or it found the stored bytes corrupt and has logged that",
                       moving.done, size);
    return false;
}

static bool interrupted(void *context, gb_error *err)
{
    (void)context;
    return GB_FAIL(err, GB_INTERNAL, "interrupted");
}

typedef struct replacement {
    const char *path;
    char *temporary;
} replacement;

/* The request says whether to keep the file. Both names are the user's own. */
static bool settle(void *context, void *message, int *fd, gb_error *err)
{
    *fd = -1;
    const replacement *file = context;
    bool keep = *(const int *)message;
    if (keep && rename(file->temporary, file->path) == 0)
        return true;
    if (keep)
        gb_error_set_errno(err, GB_INTERNAL, "cannot write to --out");
    unlink(file->temporary);
    return !keep;
}

/* `signals` may be -1. */
static bool download_to(const gb_invocation *invocation, int fd, int signals, gb_error *err)
{
    GB_AUTO(gb_client) *client = NULL;
    if (!gb_client_open_default(&client, err))
        return false;
    if (signals >= 0)
        gb_client_set_watch(client, &(gb_client_watch){signals, .attend = interrupted});
    return download(client, invocation, fd, err);
}

/* Beside the file, which is replaced only by verified bytes, and keeps its mode. */
static bool download_and_replace(const gb_invocation *invocation, const char *path,
                                 const struct stat *old, gb_error *err)
{
    char id[GB_ID_SIZE];
    gb_new_id(id);
    GB_AUTO_FREE char *temporary =
        gb_format("%.*s.glovebox-%s", (int)(basename(path) - path), path, id);
    const gb_broker_job job = {settle, &(replacement){path, temporary},
                               .message_size = sizeof(int)};
    GB_AUTO_CLOSE int signals = -1;
    GB_AUTO(gb_broker) *broker = NULL;
    if (!gb_signals_take((const int[]){SIGINT, SIGTERM, SIGHUP, 0}, &signals, err) ||
        !gb_broker_start(&job, &broker, err))
        return false;
    GB_AUTO_CLOSE int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                old ? old->st_mode & ACCESSPERMS : DEFFILEMODE);
    if (fd < 0)
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot write to --out");
    int keep = download_to(invocation, fd, signals, err) &&
               (fsync(fd) == 0 || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write to --out"));
    return gb_broker_call(broker, &keep, NULL, keep ? err : &(gb_error){0}) && keep;
}

static bool get(gb_invocation *invocation, gb_error *err)
{
    const char *out = ((const artifact_options *)invocation->options)->out;
    if (!out && isatty(STDOUT_FILENO))
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "an artifact can upset a terminal: give --out FILE, or --out - to show it");
    if (!out || strcmp(out, "-") == 0)
        return download_to(invocation, STDOUT_FILENO, -1, err);
    struct stat old;
    if (stat(out, &old) != 0)
        return download_and_replace(invocation, out, NULL, err);
    GB_AUTO_FREE char *file = S_ISREG(old.st_mode) ? realpath(out, NULL) : NULL;
    if (file)
        return download_and_replace(invocation, file, &old, err);
    GB_AUTO_CLOSE int device = open(out, O_WRONLY | O_CLOEXEC);
    return device >= 0 ? download_to(invocation, device, -1, err)
                       : GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot write to --out");
}

#define ROW_FORMAT "%-36s  %-17s  %10s  %-10.10s  %s"

static void print_row(const json_t *artifact)
{
    GB_AUTO_FREE char *size = gb_format(
        "%" JSON_INTEGER_FORMAT, json_integer_value(json_object_get(artifact, "size_bytes")));
    GB_AUTO_FREE char *row = gb_format(
        ROW_FORMAT, text_of(artifact, "artifact_id", "-"), text_of(artifact, "origin", "-"), size,
        text_of(artifact, "expires_at", "never"), text_of(artifact, "filename", "-"));
    GB_AUTO_FREE char *shown = gb_printable(row);
    puts(shown);
}

static bool list(gb_invocation *invocation, gb_error *err)
{
    const artifact_options *options = invocation->options;
    GB_AUTO(gb_client) *client = NULL;
    if (!gb_client_open_default(&client, err))
        return false;
    GB_AUTO_BUFFER parameters = {0};
    gb_add_parameter(&parameters, "run", options->run);
    gb_add_parameter(&parameters, "origin", options->origin);
    json_auto_t *all = NULL;
    if (!gb_fetch_pages(client, "/v1/artifacts", parameters.data, "artifacts", SIZE_MAX, &all, err))
        return false;
    if (options->json) {
        gb_print_listing("artifacts", all);
        return true;
    }
    printf(ROW_FORMAT "\n", "ARTIFACT", "ORIGIN", "BYTES", "EXPIRES", "FILENAME");
    for (size_t i = 0; i < json_array_size(all); i++)
        print_row(json_array_get(all, i));
    return true;
}

static bool rm(gb_invocation *invocation, gb_error *err)
{
    GB_AUTO(gb_client) *client = NULL;
    if (!gb_client_open_default(&client, err))
        return false;
    for (size_t i = 0; i < invocation->operand_count; i++) {
        GB_AUTO_FREE char *shown = gb_printable(invocation->operands[i]);
        if (!delete_artifact(client, invocation->operands[i], err))
            return GB_WRAP(err, "%.64s", shown);
    }
    return true;
}

#define AT(field) offsetof(artifact_options, field)

static const gb_option put_options[] = {
    {"filename", GB_OPTION_TEXT, AT(filename), "NAME", .help = "what a download is called"},
    {"media-type", GB_OPTION_TEXT, AT(media_type), "TYPE", .help = "such as text/csv"},
    {"origin", GB_OPTION_TEXT, AT(origin), "ORIGIN",
     .help = "UPLOAD (the default), KNOWLEDGE_SOURCE or TRAJECTORY_EXPORT"},
    {"run", GB_OPTION_TEXT, AT(run), "RUN",
     .help = "claim it for this run; an unclaimed UPLOAD expires in a day"},
    {"json", GB_OPTION_FLAG, AT(json), .help = "print the whole reference"},
    {"quiet", GB_OPTION_FLAG, AT(quiet), .help = "show no progress", .letter = 'q'},
};

static const gb_option get_options[] = {
    {"out", GB_OPTION_TEXT, AT(out), "FILE", "write to a file, whole or not at all", 'o'},
    {"quiet", GB_OPTION_FLAG, AT(quiet), .help = "show no progress", .letter = 'q'},
};

static const gb_option list_options[] = {
    {"run", GB_OPTION_TEXT, AT(run), "RUN", .help = "only this run's"},
    {"origin", GB_OPTION_TEXT, AT(origin), "ORIGIN", .help = "only those of this origin"},
    {"json", GB_OPTION_FLAG, AT(json), .help = "print {\"artifacts\": [...]} with every field"},
};

static const gb_action actions[] = {
    {"put", "FILE", "Upload a file, or - for standard input, and print its id", put_options,
     GB_COUNT(put_options), sizeof(artifact_options), 1, 1, .run = put},
    {"get", "ID", "Download an artifact and verify its SHA-256", get_options, GB_COUNT(get_options),
     sizeof(artifact_options), 1, 1, .run = get},
    {"list", NULL, "List artifacts, newest first", list_options, GB_COUNT(list_options),
     sizeof(artifact_options), .run = list},
    {"rm", "ID...", "Delete artifacts", .operands_min = 1, .operands_max = SIZE_MAX, .run = rm},
};

const gb_verb gb_verb_artifact = {actions, GB_COUNT(actions)};
