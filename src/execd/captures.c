#include "execd/captures.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "base/json.h"
#include "base/lock.h"
#include "base/log.h"
#include "execd/fleet.h"
#include "execd/snapshot.h"
#include "execd/task.h"
#include "wire/protocol.h"

#include <fcntl.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define FRAME_TIMEOUT_MS 120000 /* for a client that waits on its store */
#define LOOK_MS 250

typedef struct gb_held_capture {
    struct gb_held_capture *next;
    char id[GB_ID_SIZE];
    const char *tenant;
    int stream;
    gb_scratch_volume *memory;
} held_capture;

static bool lost(gb_error *err)
{
    return GB_FAIL(err, GB_WORKSPACE_LOST, "the sandbox has ended, and its workspace with it");
}

/* One sandbox's captures take turns. */
static bool run_job(gb_fleet *fleet, const gb_handle *handle, gb_capture_job *job, gb_error *err)
{
    GB_LOCKED(&fleet->mutex);
    gb_environment *environment = gb_fleet_find_ready(fleet, handle, err);
    if (!environment)
        return false;
    environment->references++;
    while (environment->capture && environment->stage == GB_READY)
        pthread_cond_wait(&fleet->changed, &fleet->mutex);
    if (environment->stage == GB_READY) {
        environment->capture = job;
        eventfd_write(environment->wake, 1);
        while (!job->done && (job->begun || environment->stage == GB_READY))
            pthread_cond_wait(&fleet->changed, &fleet->mutex);
        environment->capture = NULL;
        pthread_cond_broadcast(&fleet->changed);
    }
    gb_environment_release(environment);
    if (job->failure.status)
        *err = job->failure;
    return job->done ? !job->failure.status : lost(err);
}

static bool is_stopping(gb_fleet *fleet)
{
    GB_LOCKED(&fleet->mutex);
    return fleet->stopping;
}

/* Both of these waits end early when the executor stops. */
static bool await_frame(gb_fleet *fleet, gb_link *client, int64_t patience_ms, gb_frame *frame)
{
    for (int64_t deadline = gb_now_ms() + patience_ms;
         !client->ended && gb_now_ms() < deadline && !is_stopping(fleet);)
        if (gb_link_await(client, frame, gb_now_ms() + LOOK_MS))
            return true;
    return false;
}

static bool drain(gb_fleet *fleet, gb_link *client)
{
    for (int64_t deadline = gb_now_ms() + FRAME_TIMEOUT_MS;
         !client->deaf && gb_now_ms() < deadline && !is_stopping(fleet);)
        if (gb_link_drain(client, gb_now_ms() + LOOK_MS))
            return true;
    return false;
}

static bool send_stream(gb_fleet *fleet, int stream, gb_link *client, gb_error *err)
{
    for (ssize_t got; (got = gb_link_put_from(client, GB_WIRE_DATA, 0, stream, GB_CHUNK_SIZE));)
        if (got < 0 || !drain(fleet, client))
            return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "cannot send the snapshot: try again");
    gb_link_put(client, GB_WIRE_END, 0, NULL, 0);
    return true;
}

static void set_held(gb_fleet *fleet, held_capture *capture, bool held)
{
    GB_LOCKED(&fleet->mutex);
    held_capture **link = &fleet->captures;
    while (*link && *link != capture)
        link = &(*link)->next;
    *link = held ? capture : capture->next;
}

bool gb_serve_capture(gb_fleet *fleet, const gb_handle *handle, json_t *request, gb_link *client,
                      gb_error *err)
{
    int64_t started = gb_now_ms();
    GB_AUTO_CLOSE int stream = -1;
    gb_capture_job job = {0};
    if (!gb_capture_options_decode(json_object_get(request, "options"), &job.options, err) ||
        !gb_snapshot_new_file(fleet->host, &stream, err))
        return false;
    job.stream = stream;
    if (!run_job(fleet, handle, &job, err))
        return false;
    held_capture capture = {.tenant = handle->tenant_id, .stream = stream, .memory = job.memory};
    gb_new_id(capture.id);
    gb_wire_put(
        client, GB_WIRE_REPLY,
        json_pack("{s:o, s:s}", "info", gb_capture_info_encode(&job.info), "capture", capture.id));
    if (job.info.unchanged)
        return true;
    GB_LOG(GB_INFO, "sandbox.captured", GB_TEXT("environment", handle->environment_id),
           GB_TEXT("tenant", handle->tenant_id), GB_TEXT("run", handle->run_id),
           GB_NUMBER("bytes", job.info.byte_count), GB_NUMBER("memory", job.info.memory),
           GB_NUMBER("took_ms", gb_now_ms() - started));
    set_held(fleet, &capture, true);
    gb_frame frame;
    bool sent = !await_frame(fleet, client, GB_CAPTURE_HOLD_MS, &frame) ||
                frame.kind != GB_WIRE_ACK || send_stream(fleet, stream, client, err);
    if (sent)
        await_frame(fleet, client, GB_CAPTURE_HOLD_MS, &frame);
    set_held(fleet, &capture, false);
    gb_scratch_volume_release(&capture.memory);
    return sent;
}

static bool find_capture(gb_fleet *fleet, const char *id, const char *tenant, gb_restore *restore,
                         gb_error *err)
{
    GB_LOCKED(&fleet->mutex);
    for (const held_capture *each = fleet->captures; id && each; each = each->next)
        if (strcmp(each->id, id) == 0 && strcmp(each->tenant, tenant) == 0) {
            restore->stream = fcntl(each->stream, F_DUPFD_CLOEXEC, 0);
            restore->memory = restore->wish ? gb_scratch_volume_share(each->memory) : NULL;
        }
    return restore->stream >= 0 || GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                                           "the executor holds no such capture of this tenant's");
}

static bool receive_stream(gb_fleet *fleet, gb_link *client, int *stream, gb_error *err)
{
    if (!gb_snapshot_new_file(fleet->host, stream, err))
        return false;
    gb_link_put(client, GB_WIRE_ACK, 0, NULL, 0);
    gb_frame frame;
    while (await_frame(fleet, client, FRAME_TIMEOUT_MS, &frame)) {
        if (frame.kind != GB_WIRE_DATA)
            return frame.kind == GB_WIRE_END ||
                   GB_FAIL(err, GB_EXECUTION_REJECTED, "a snapshot's stream holds only DATA");
        if (!gb_task_check_room(fleet->host, frame.size, err))
            return false;
        if (!gb_write_all(*stream, frame.data, frame.size))
            return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE,
                                 "cannot write the snapshot under the executor's state_dir");
    }
    return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the snapshot did not arrive whole: try again");
}

bool gb_take_restore(gb_fleet *fleet, const gb_spec *spec, json_t *request, gb_link *client,
                     gb_restore *restore, gb_error *err)
{
    json_t *id = json_object_get(request, "capture");
    restore->is_copy = id;
    return gb_memory_wish_decode(request, &restore->wish, err) &&
           (id ? find_capture(fleet, gb_json_string(id), spec->tenant_id, restore, err)
               : receive_stream(fleet, client, &restore->stream, err));
}
