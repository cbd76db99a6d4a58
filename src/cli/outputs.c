#include "cli/outputs.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/runs.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct download {
    int file;
    uint64_t left;
    gb_digest *digest;
} download;

static bool fail_changed(gb_error *err)
{
    return GB_FAIL(err, GB_ARTIFACT_INTEGRITY,
                   "it no longer matches its SHA-256: make the command wait for its background "
                   "processes");
}

static bool consume(void *context, const void *data, size_t size, gb_error *err)
{
    download *to = context;
    if (size > to->left)
        return fail_changed(err);
    to->left -= size;
    gb_digest_update(to->digest, data, size);
    return gb_write_all(to->file, data, size) || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write it");
}

static bool receive(gb_client *client, const char *target, const json_t *change, int file,
                    gb_error *err)
{
    const char *expected = gb_json_string(json_object_get(change, "sha256"));
    if (!expected)
        return GB_FAIL(err, GB_TOO_LARGE, "it is a sparse file larger than the workspace");
    GB_AUTO(gb_digest) *digest = gb_digest_new();
    download to = {file, (uint64_t)json_integer_value(json_object_get(change, "size_bytes")),
                   digest};
    const gb_request request = {"GET", target, .context = &to, .consume = consume};
    if (!gb_client_send(client, &request, NULL, err))
        return false;
    char actual[GB_SHA256_SIZE];
    gb_digest_finish(digest, actual);
    return strcmp(actual, expected) == 0 || fail_changed(err);
}

/* `last` is the step that puts the file in place. */
static bool fetch(const gb_outputs *outputs, gb_client *client, const char *target,
                  const json_t *expected, gb_out_step last, gb_out_file *output, gb_error *err)
{
    GB_AUTO_CLOSE int file = -1;
    if (!gb_outputs_step(outputs, last == GB_OUT_ADD ? GB_OUT_CREATE_NEW : GB_OUT_CREATE, output,
                         &file, err))
        return false;
    bool done =
        receive(client, target, expected, file, err) &&
        (close(gb_take_fd(&file)) == 0 || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write it"));
    if (done) {
        const char *mode = gb_client_header(client, "Glovebox-File-Mode");
        output->executable = mode && (strtoul(mode, NULL, 8) & S_IXUSR);
        output->size = json_integer_value(json_object_get(expected, "size_bytes"));
        GB_SET_STRING(output->sha256, json_string_value(json_object_get(expected, "sha256")));
        done = gb_outputs_step(outputs, last, output, NULL, err);
    }
    if (!done || last == GB_OUT_ADD)
        gb_outputs_step(outputs, GB_OUT_DISCARD, output, NULL, &(gb_error){0});
    return done;
}

static bool name_output(gb_out_file *output, const char *path, gb_error *err)
{
    return GB_SET_STRING(output->path, path) ||
           GB_FAIL(err, GB_WORKSPACE_ESCAPE, "the server gave a name outside the workspace");
}

static bool fetch_one(const gb_outputs *outputs, gb_client *client, const char *run_id,
                      const json_t *change, const char *path, gb_error *err)
{
    gb_out_file output = {0};
    GB_AUTO_FREE char *target = gb_run_file_target(run_id, path);
    return name_output(&output, path, err) &&
           fetch(outputs, client, target, change, GB_OUT_REPLACE, &output, err);
}

/* Whether the remaining files would fail in the same way. */
static bool is_hopeless(gb_status status)
{
    return status == GB_EXECUTION_UNAVAILABLE || status == GB_OUTCOME_UNKNOWN ||
           status == GB_WORKSPACE_LOST || status == GB_RUN_NOT_ACTIVE;
}

bool gb_outputs_fetch(const gb_outputs *outputs, gb_client *client, const char *run_id,
                      const json_t *result, gb_error *err)
{
    const json_t *changes = json_object_get(result, "files_changed");
    if (!json_is_array(changes))
        return GB_FAIL(err, GB_INTERNAL, "the server's result does not list the changed files");
    size_t failures = 0;
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const json_t *change = json_array_get(changes, i);
        const char *kind = gb_json_string(json_object_get(change, "change"));
        if (kind && strcmp(kind, gb_change_kind_name(GB_DELETED)) == 0)
            continue;
        const char *escaped = gb_json_string(json_object_get(change, "path"));
        GB_AUTO_FREE char *path = gb_unescape_name(escaped ? escaped : "");
        if (fetch_one(outputs, client, run_id, change, path, err))
            continue;
        GB_AUTO_FREE char *shown = gb_printable(path);
        gb_error_wrap(err, "%.400s", shown);
        if (is_hopeless(err->status))
            return GB_WRAP(err, "--out is incomplete");
        failures++;
    }
    if (json_is_true(json_object_get(result, "files_changed_truncated")))
        return GB_FAIL(err, GB_TOO_LARGE,
                       "--out is incomplete: more than %zu files changed. Pack them with tar, or "
                       "keep scratch files in /tmp",
                       json_array_size(changes));
    return failures == 0 ||
           GB_WRAP(err, "--out lacks %zu file%s", failures, failures == 1 ? "" : "s, such as");
}

bool gb_outputs_add(const gb_outputs *outputs, gb_client *client, const char *target,
                    const json_t *expected, const char *wanted, char **name, gb_error *err)
{
    gb_out_file output = {0};
    if (!name_output(&output, wanted, err) ||
        !fetch(outputs, client, target, expected, GB_OUT_ADD, &output, err))
        return false;
    *name = gb_copy_string(output.path);
    return true;
}
