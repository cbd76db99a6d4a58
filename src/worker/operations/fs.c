#include "worker/operations/fs.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "wire/client/processes.h"
#include "worker/calls/admission.h"
#include "worker/calls/files.h"
#include "worker/calls/launch.h"
#include "worker/calls/sandbox.h"
#include "worker/common/tar.h"
#include "worker/executors/roster.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define LISTING_BYTES_MAX (2 * 1024 * 1024) /* of paths and links' targets */

const char gb_fs_call_names[GB_FS_OPERATION_COUNT][16] = {
    [GB_FS_STAT] = "fs.stat",     [GB_FS_MKDIR] = "fs.mkdir",   [GB_FS_MOVE] = "fs.move",
    [GB_FS_REMOVE] = "fs.delete", [GB_FS_READ] = "fs.get",      [GB_FS_WRITE] = "fs.put",
    [GB_FS_LIST] = "fs.list",     [GB_FS_PACK] = "fs.get_tree", [GB_FS_UNPACK] = "fs.put_tree",
    [GB_FS_WATCH] = "fs.watch",
};

static const gb_metric moved_bytes = {"glovebox_fs_bytes_total", GB_COUNTER,
                                      "Bytes of files that the fs routes moved.", "direction"};

struct gb_fs {
    gb_run_call *call;
    gb_fs_client client;
    char *path, *to;
    uint32_t limit;
    bool detailed;

    /* A download. Its failure is told once all that came before it has been read. */
    gb_buffer output;
    gb_tar_writer *tar;

    /* The library pulls an archive and a front pushes it, so a thread reads it from a socket. */
    pthread_t unpacker;
    int feeding, fed; /* the first is open while the thread needs joining */

    gb_error failure;
};

static bool is_upload(gb_fs_operation operation)
{
    return operation == GB_FS_WRITE || operation == GB_FS_UNPACK;
}

static bool changes_files(gb_fs_operation operation)
{
    return is_upload(operation) || operation == GB_FS_MKDIR || operation == GB_FS_MOVE ||
           operation == GB_FS_REMOVE;
}

/* ".." stays, since only the sandbox knows where it leads. */
static bool make_absolute(const char *field, const char *text, char **path, gb_error *err)
{
    if (!text)
        return GB_FAIL(err, GB_BAD_REQUEST, "this operation needs %s", field);
    GB_AUTO_FREE char *names = gb_unescape_name(text);
    GB_AUTO_BUFFER whole = {0};
    if (*names != '/')
        gb_buffer_append_text(&whole, GB_WORKSPACE_ROOT);
    for (char *rest = names, *name; (name = strsep(&rest, "/"));)
        if (*name && strcmp(name, ".") != 0)
            gb_buffer_printf(&whole, "/%s", name);
    if (whole.length >= PATH_MAX)
        return GB_FAIL(err, GB_BAD_REQUEST, "%s is longer than %d bytes", field, PATH_MAX - 1);
    *path = gb_copy_string(whole.length ? whole.data : "/");
    return true;
}

static bool check(gb_fs *fs, const gb_fs_arguments *arguments, gb_error *err)
{
    if (!gb_principal_require(fs->call->caller.principal, GB_SCOPE_SANDBOX_EXECUTE, err))
        return false;
    fs->client.user = arguments->user;
    if (!gb_choose_user(&fs->call->run, &fs->client.user, GB_BAD_REQUEST, err))
        return false;
    if (arguments->operation == GB_FS_WRITE && arguments->path &&
        gb_ends_with(arguments->path, "/"))
        return GB_FAIL(err, GB_BAD_REQUEST, "path ends in a slash: add the file's name to it");
    bool has_default = !arguments->path && !changes_files(arguments->operation);
    return make_absolute("path", has_default ? "" : arguments->path, &fs->path, err) &&
           (arguments->operation != GB_FS_MOVE || make_absolute("to", arguments->to, &fs->to, err));
}

/* The path from /workspace, or NULL if it is not plainly in there. */
static const char *within_workspace(const char *path)
{
    if (strcmp(path, GB_WORKSPACE_ROOT) == 0)
        return "";
    if (!gb_starts_with(path, GB_WORKSPACE_ROOT "/"))
        return NULL;
    path += strlen(GB_WORKSPACE_ROOT "/");
    return gb_fs_is_clean(path) ? path : NULL;
}

static bool connect_once(gb_fs *fs, gb_fs_operation operation, gb_error *err)
{
    const char *tree = operation == GB_FS_UNPACK ? within_workspace(fs->path) : NULL;
    const gb_run *run = &fs->call->run;
    gb_execution *port;
    return gb_roster_reach(fs->call->worker->roster, run, &port, err) &&
           gb_fs_connect(port, &run->sandbox, changes_files(operation), tree, &fs->client.link,
                         err);
}

static bool connect_to_sandbox(gb_fs *fs, gb_fs_operation operation, gb_error *err)
{
    return gb_run_call_provision(fs->call, err) &&
           (connect_once(fs, operation, err) ||
            (err->status == GB_WORKSPACE_LOST && gb_run_call_replace_sandbox(fs->call, err) &&
             connect_once(fs, operation, err)));
}

/* If contact was lost because the lease ended, says that. Always false. */
static bool explain(gb_fs *fs, gb_error *err)
{
    gb_status status = err->status;
    if (status != GB_OUTCOME_UNKNOWN)
        return gb_run_call_explain(fs->call, err);
    err->status = GB_EXECUTION_UNAVAILABLE;
    gb_run_call_explain(fs->call, err);
    if (err->status == GB_EXECUTION_UNAVAILABLE && changes_files(fs->client.operation))
        err->status = status;
    return false;
}

static void *run_unpacker(void *argument)
{
    gb_fs *fs = argument;
    gb_tar_unpack(fs->fed, &fs->client, &fs->failure);
    gb_close(&fs->fed);
    return NULL;
}

static bool start_unpacker(gb_fs *fs, gb_error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot start a stream");
    GB_AUTO_CLOSE int feeding = ends[0];
    fs->fed = ends[1];
    errno = pthread_create(&fs->unpacker, NULL, run_unpacker, fs);
    if (errno)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot start a thread");
    fs->feeding = gb_take_fd(&feeding);
    return true;
}

static bool join_unpacker(gb_fs *fs, gb_error *err)
{
    gb_close(&fs->feeding);
    pthread_join(fs->unpacker, NULL);
    *err = fs->failure;
    return !err->status;
}

static bool begin(gb_fs *fs, const gb_fs_arguments *arguments, gb_error *err)
{
    gb_fs_operation operation = arguments->operation;
    gb_fs_head head = {operation, arguments->flags, arguments->mode & ACCESSPERMS, arguments->depth,
                       .size = fs->limit};
    if (!check(fs, arguments, err) || !connect_to_sandbox(fs, operation, err) ||
        !gb_fs_begin(&fs->client, &(gb_fs_record){head, fs->path, fs->to}, fs->call->caller.cancel,
                     err))
        return false;
    if (operation == GB_FS_PACK)
        fs->tar = gb_tar_writer_new(&fs->client, &fs->output);
    return operation != GB_FS_UNPACK || start_unpacker(fs, err);
}

bool gb_fs_open(gb_worker *worker, const gb_caller *caller, const gb_fs_arguments *arguments,
                gb_fs **fs, gb_error *err)
{
    json_auto_t *audited = json_pack("{s:s*, s:s*, s:s*}", "path", arguments->path, "to",
                                     arguments->to, "user", arguments->user);
    if (arguments->flags & GB_FS_RECURSIVE)
        json_object_set_new(audited, "recursive", json_true());
    if (arguments->flags & GB_FS_PRIVILEGED)
        json_object_set_new(audited, "privileged", json_true());
    gb_run_call *call;
    if (!gb_run_call_begin(worker, caller, gb_fs_call_names[arguments->operation], audited, &call,
                           err))
        return false;
    gb_fs *made = gb_alloc(sizeof *made);
    *made = (gb_fs){call,
                    GB_NO_FS_CLIENT,
                    .limit = GB_MIN(arguments->limit, GB_FS_LIST_MAX),
                    .detailed = arguments->flags & GB_FS_DETAILED,
                    .feeding = -1,
                    .fed = -1};
    if (!begin(made, arguments, err)) {
        explain(made, err);
        gb_fs_close(made, err->status);
        return false;
    }
    *fs = made;
    return true;
}

void gb_fs_close(gb_fs *fs, gb_status outcome)
{
    if (fs->feeding >= 0) {
        gb_cancel_fire(fs->call->caller.cancel);
        join_unpacker(fs, &(gb_error){0});
    }
    const gb_fs_client *client = &fs->client;
    if (client->byte_count)
        gb_metric_add(fs->call->worker->metrics, &moved_bytes,
                      is_upload(client->operation) ? "in" : "out",
                      (double)(client->byte_count - client->unread));
    gb_close(&fs->fed);
    gb_tar_writer_free(fs->tar);
    gb_buffer_release(&fs->output);
    gb_fs_client_release(&fs->client);
    gb_run_call_end(fs->call, outcome);
    free(fs->path);
    free(fs->to);
    free(fs);
}

static bool read_more(gb_fs *fs, gb_error *err)
{
    gb_frame data;
    if (fs->tar)
        return gb_tar_writer_step(fs->tar, err);
    if (fs->client.unread) {
        if (!gb_fs_receive(&fs->client, &data, err))
            return false;
        gb_buffer_append(&fs->output, data.data, data.size);
    }
    return fs->client.unread || gb_fs_finish(&fs->client, err);
}

bool gb_fs_read(gb_fs *fs, char *data, size_t capacity, size_t *got, gb_error *err)
{
    while (fs->output.length < GB_CHUNK_SIZE && !fs->client.done && !fs->failure.status)
        read_more(fs, &fs->failure);
    *got = GB_MIN(fs->output.length, capacity);
    if (*got)
        memcpy(data, fs->output.data, *got);
    gb_buffer_consume(&fs->output, *got);
    if (*got || !fs->failure.status)
        return true;
    *err = fs->failure;
    return explain(fs, err);
}

const gb_fs_head *gb_fs_file(const gb_fs *fs)
{
    return &fs->client.entry;
}

bool gb_fs_upload(gb_fs *fs, const char *data, size_t size, gb_error *err)
{
    if (fs->feeding < 0)
        return gb_fs_send_data(&fs->client, data, size, err) || explain(fs, err);
    if (gb_write_all(fs->feeding, data, size))
        return true;
    return join_unpacker(fs, err) ? GB_FAIL(err, GB_INTERNAL, "cannot pass the archive on")
                                  : explain(fs, err);
}

static json_t *describe_path(const gb_fs *fs)
{
    const char *top = fs->to ? fs->to : fs->path, *rest = fs->client.path;
    GB_AUTO_FREE char *path = gb_format("%s%s%s", top, *rest && top[1] ? "/" : "", rest);
    return gb_json_name(path);
}

static const char *kind_of(uint32_t mode)
{
    return S_ISREG(mode)   ? "file"
           : S_ISDIR(mode) ? "directory"
           : S_ISLNK(mode) ? "symlink"
                           : "other";
}

static json_t *describe_entry(const gb_fs *fs)
{
    const gb_fs_head *entry = &fs->client.entry;
    char time[GB_TIMESTAMP_SIZE];
    // clang-format off
    return json_pack("{s:o, s:s, s:I, s:i, s:I, s:I, s:s, s:o, s:s*}",
        "path", describe_path(fs), "kind", kind_of(entry->mode),
        "size_bytes", (json_int_t)entry->size,
        "mode", (int)(entry->mode & ALLPERMS),
        "uid", (json_int_t)entry->uid, "gid", (json_int_t)entry->gid,
        "modified_at", gb_timestamp(entry->modified_ms, time),
        "link_target", *fs->client.target ? gb_json_name(fs->client.target) : json_null(),
        "target_kind", fs->detailed && entry->flags ? kind_of(entry->flags) : NULL);
    // clang-format on
}

bool gb_fs_next_change(gb_fs *fs, json_t **change, gb_error *err)
{
    if (!gb_fs_next(&fs->client, err))
        return explain(fs, err);
    *change = fs->client.done ? NULL
                              : json_pack("{s:o, s:s}", "path", describe_path(fs), "change",
                                          gb_change_kind_name(fs->client.entry.number));
    if (*change && fs->detailed && fs->client.entry.mode)
        json_object_set_new(*change, "entry", describe_entry(fs));
    return true;
}

static json_t *list(gb_fs *fs, gb_error *err)
{
    gb_fs_client *client = &fs->client;
    json_auto_t *entries = json_array();
    for (size_t bytes = 0; gb_fs_next(client, err);) {
        bytes += strlen(fs->path) + strlen(client->path) + strlen(client->target);
        if (client->done || json_array_size(entries) == fs->limit || bytes > LISTING_BYTES_MAX)
            return json_pack("{s:O, s:b}", "entries", entries, "truncated",
                             client->truncated || !client->done);
        json_array_append_new(entries, describe_entry(fs));
    }
    return NULL;
}

static json_t *complete(gb_fs *fs, gb_error *err)
{
    gb_fs_client *client = &fs->client;
    if (client->operation == GB_FS_LIST)
        return list(fs, err);
    if ((fs->feeding >= 0 && !join_unpacker(fs, err)) || !gb_fs_finish(client, err))
        return NULL;
    if (client->operation == GB_FS_UNPACK)
        return json_pack("{s:I, s:I}", "entry_count", (json_int_t)client->entry_count, "byte_count",
                         (json_int_t)client->byte_count);
    return client->operation == GB_FS_REMOVE ? json_pack("{s:o}", "path", describe_path(fs))
                                             : describe_entry(fs);
}

bool gb_fs_result(gb_fs *fs, json_t **result, gb_error *err)
{
    *result = complete(fs, err);
    if (!*result)
        return explain(fs, err);
    gb_label_trust(*result, GB_PROVENANCE_SANDBOX_WRITTEN);
    return true;
}
