#include "cli/copy/remote.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/copy/unpack.h"
#include "cli/runs.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static char *target_for(const gb_remote *remote, const char *route, const char *path)
{
    GB_AUTO_FREE char *escaped = gb_escape_name(*path ? path : ".");
    GB_AUTO_BUFFER rest = {0};
    gb_buffer_printf(&rest, "%spath=", route);
    gb_append_url_encoded(&rest, escaped);
    return gb_run_target(remote->run_id, rest.data);
}

static const char *text_of(const json_t *entry, const char *name)
{
    const char *text = gb_json_string(json_object_get(entry, name));
    return text ? text : "";
}

bool gb_remote_stat(const gb_remote *remote, const char *path, bool follow,
                    gb_remote_status *status, gb_error *err)
{
    GB_AUTO_FREE char *target =
        target_for(remote, follow ? "fs/stat?follow=true&" : "fs/stat?", path);
    json_auto_t *entry = NULL;
    if (!gb_client_send(remote->client, &(gb_request){"GET", .target = target}, &entry, err))
        return false;
    const char *kind = text_of(entry, "kind");
    struct tm modified = {0};
    *status = (gb_remote_status){
        .mode = (strcmp(kind, "file") == 0        ? S_IFREG
                 : strcmp(kind, "directory") == 0 ? S_IFDIR
                 : strcmp(kind, "symlink") == 0   ? S_IFLNK
                                                  : 0U) |
                ((mode_t)json_integer_value(json_object_get(entry, "mode")) & ACCESSPERMS),
        .size = GB_MAX(json_integer_value(json_object_get(entry, "size_bytes")), 0),
        .modified = strptime(text_of(entry, "modified_at"), "%Y-%m-%dT%T", &modified)
                        ? timegm(&modified)
                        : time(NULL),
        .target = gb_unescape_name(text_of(entry, "link_target")),
    };
    return true;
}

void gb_remote_status_release(gb_remote_status *status)
{
    free(status->target);
}

/* libcurl and libarchive each want to call the other, so the archive's side has a thread, and a
 * socket lies between them. */
typedef struct tar_thread {
    const gb_sink *sink;     /* to unpack into, or */
    const gb_inputs *inputs; /* to pack */
    const char *top;
    int ours, theirs;
    pthread_t thread;
    bool running, failed;
    gb_error failure;
} tar_thread;

static void *work(void *context)
{
    tar_thread *tar = context;
    if (tar->sink) {
        tar->failed = !gb_unpack_tar(tar->theirs, tar->sink, &tar->failure);
    } else {
        GB_CLEANUP(gb_sink_release) gb_sink sink = gb_tar_sink(tar->theirs, tar->top);
        tar->failed = !gb_inputs_send(tar->inputs, &sink, &tar->failure) ||
                      !gb_sink_finish(&sink, &tar->failure);
    }
    gb_close(&tar->theirs);
    return NULL;
}

static bool start_thread(tar_thread *tar, gb_error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make a socket");
    tar->ours = ends[0];
    tar->theirs = ends[1];
    errno = pthread_create(&tar->thread, NULL, work, tar);
    tar->running = errno == 0;
    return tar->running || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start a thread");
}

/* Ends the stream, and fails as the thread did. */
static bool join_thread(tar_thread *tar, gb_error *err)
{
    if (tar->running) {
        gb_close(&tar->ours);
        pthread_join(tar->thread, NULL);
        tar->running = false;
    }
    if (tar->failed)
        *err = tar->failure;
    return !tar->failed;
}

static void release_thread(tar_thread *tar)
{
    join_thread(tar, &(gb_error){0});
}

static bool consume(void *context, const void *data, size_t size, gb_error *err)
{
    tar_thread *tar = context;
    return gb_write_all(tar->ours, data, size) ||
           (join_thread(tar, err) &&
            GB_FAIL(err, GB_INTERNAL, "the server went on after the end of the tree"));
}

static bool download_contents(const gb_remote *remote, const char *path, const gb_sink *sink,
                              gb_error *err)
{
    GB_AUTO_FREE char *target = target_for(remote, "fs/tree?", path);
    GB_CLEANUP(release_thread) tar_thread tar = {.sink = sink};
    const gb_request request = {"GET", target, .context = &tar, .consume = consume};
    return start_thread(&tar, err) && gb_client_send(remote->client, &request, NULL, err) &&
           join_thread(&tar, err);
}

bool gb_remote_download(const gb_remote *remote, const char *path, const gb_remote_status *status,
                        const gb_sink *sink, gb_error *err)
{
    mode_t mode = status->mode;
    if (!(mode & S_IFMT))
        return GB_FAIL(err, GB_BAD_REQUEST, "%s is a pipe, socket or device", path);
    const gb_tree_entry root = {"", mode, S_ISREG(mode) ? status->size : 0, status->modified,
                                S_ISLNK(mode) ? status->target : NULL};
    GB_AUTO_FREE char *target = target_for(remote, "fs?", path);
    const gb_request file = {"GET", target, .context = sink->context, .consume = sink->write};
    return sink->begin(sink->context, &root, err) &&
           (!S_ISREG(mode) || gb_client_send(remote->client, &file, NULL, err)) &&
           sink->end(sink->context, err) &&
           (!S_ISDIR(mode) || download_contents(remote, path, sink, err)) &&
           gb_sink_finish(sink, err);
}

/* The body ends only if the thread made all of it. */
static bool produce(void *context, void *data, size_t capacity, size_t *size, gb_error *err)
{
    tar_thread *tar = context;
    ssize_t got = gb_read_full(tar->ours, data, capacity);
    if (got < 0)
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot read the tar stream");
    *size = (size_t)got;
    return got > 0 || join_thread(tar, err);
}

bool gb_remote_upload(const gb_remote *remote, const char *directory, const gb_inputs *inputs,
                      const char *top, gb_error *err)
{
    GB_AUTO_FREE char *target = target_for(remote, "fs/tree?", directory);
    GB_CLEANUP(release_thread) tar_thread tar = {NULL, inputs, top, .ours = STDIN_FILENO};
    const gb_request request = {"PUT", target, .context = &tar, .produce = produce,
                                .upload_size = GB_UNKNOWN_SIZE};
    return (!inputs || start_thread(&tar, err)) &&
           gb_client_send(remote->client, &request, NULL, err);
}
