#include "wire/client/snapshots.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "wire/client/client.h"
#include "wire/client/voucher.h"
#include "wire/codec.h"
#include "wire/status.h"

#include <string.h>

/* Both matter only if the executor hangs. */
#define FRAME_PATIENCE_MS 75000
#define RESTORE_PATIENCE_MS GB_CAPTURE_HOLD_MS

struct gb_capture {
    gb_client *client;
    gb_link link;
    char id[GB_ID_SIZE];
    uint64_t remaining;
    gb_frame unread;
    bool reading;
};

static bool check_port(gb_execution *port, gb_error *err)
{
    json_auto_t *status = NULL;
    if (!gb_is_client(port))
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "the mechanism \"fake\" has no snapshots");
    return gb_executor_status(port, &status, err) &&
           (gb_wire_has_feature(json_object_get(status, "features"), GB_FEATURE_SNAPSHOTS) ||
            gb_client_lacks(GB_FEATURE_SNAPSHOTS, err));
}

bool gb_capture_take(gb_execution *port, const gb_handle *handle, const gb_capture_options *options,
                     gb_capture **capture, gb_capture_info *info, gb_error *err)
{
    if (!check_port(port, err))
        return false;
    GB_AUTO(gb_capture) *made = gb_alloc(sizeof *made);
    made->client = (gb_client *)port;
    json_t *request = gb_client_about(handle);
    json_object_set_new(request, "options", gb_capture_options_encode(options));
    json_auto_t *reply = NULL;
    if (!gb_client_connect(made->client, "capture", request, &made->link, err) ||
        !gb_wire_expect(&made->link, GB_WIRE_REPLY, gb_client_deadline(handle), &reply, err) ||
        !gb_capture_info_decode(json_object_get(reply, "info"), info, err))
        return false;
    const char *id = gb_json_string(json_object_get(reply, "capture"));
    GB_SET_STRING(made->id, id ? id : "");
    made->remaining = info->byte_count;
    *capture = info->unchanged ? NULL : GB_TAKE(made);
    return true;
}

bool gb_capture_read(gb_capture *capture, void *data, size_t capacity, size_t *got, gb_error *err)
{
    gb_frame *unread = &capture->unread;
    if (!capture->reading)
        gb_link_put(&capture->link, GB_WIRE_ACK, 0, NULL, 0);
    capture->reading = true;
    while (!unread->size && capture->remaining) {
        gb_frame frame;
        json_t *never;
        if (!gb_wire_await(&capture->link, gb_now_ms() + FRAME_PATIENCE_MS, &frame, err))
            return false;
        if (frame.kind != GB_WIRE_DATA || frame.size > capture->remaining)
            return gb_wire_open(&frame, GB_WIRE_ERROR, &never, err);
        *unread = frame;
        capture->remaining -= frame.size;
    }
    *got = GB_MIN(capacity, unread->size);
    if (*got) {
        memcpy(data, unread->data, *got);
        unread->data += *got;
        unread->size -= *got;
    }
    return true;
}

void gb_capture_free(gb_capture *capture)
{
    if (capture)
        gb_link_release(&capture->link);
    free(capture);
}

static json_t *restore_request(const gb_spec *spec, gb_memory_wish memory)
{
    return json_pack("{s:o, s:i}", "spec", gb_spec_encode(spec), "memory", memory);
}

static bool await_sandbox(gb_client *client, gb_link *link, gb_handle *handle,
                          gb_restore_info *info, gb_error *err)
{
    json_auto_t *reply = NULL;
    return gb_wire_expect(link, GB_WIRE_REPLY, gb_now_ms() + RESTORE_PATIENCE_MS, &reply, err) &&
           gb_handle_decode(json_object_get(reply, "handle"), handle, err) &&
           gb_restore_info_decode(json_object_get(reply, "info"), info, err) &&
           (!client->voucher ||
            gb_voucher_add(client->voucher, handle,
                           json_integer_value(json_object_get(reply, "vouch_ms")), err));
}

bool gb_capture_copy(const gb_capture *capture, const gb_spec *spec, gb_memory_wish memory,
                     gb_handle *handle, gb_restore_info *info, gb_error *err)
{
    json_t *request = restore_request(spec, memory);
    json_object_set_new(request, "capture", gb_json_text(capture->id, strlen(capture->id)));
    GB_AUTO_LINK link;
    return gb_client_connect(capture->client, "restore", request, &link, err) &&
           await_sandbox(capture->client, &link, handle, info, err);
}

static bool send_stream(gb_link *link, gb_snapshot_source *source, void *context, gb_error *err)
{
    gb_frame frame;
    json_t *never;
    if (!gb_wire_await(link, gb_now_ms() + FRAME_PATIENCE_MS, &frame, err))
        return false;
    if (frame.kind != GB_WIRE_ACK)
        return gb_wire_open(&frame, GB_WIRE_ERROR, &never, err);
    for (size_t got = 1; got;) {
        if (!source(context, gb_link_reserve(link, GB_CHUNK_SIZE), GB_CHUNK_SIZE, &got, err))
            return false;
        gb_link_commit(link, got ? GB_WIRE_DATA : GB_WIRE_END, 0, got);
        /* An executor that stops listening has said why. */
        int64_t deadline = gb_now_ms() + FRAME_PATIENCE_MS;
        if (!gb_link_drain(link, deadline))
            return gb_wire_expect(link, GB_WIRE_ERROR, deadline, &never, err);
    }
    return true;
}

bool gb_snapshot_restore(gb_execution *port, const gb_spec *spec, gb_memory_wish memory,
                         gb_snapshot_source *source, void *context, gb_handle *handle,
                         gb_restore_info *info, gb_error *err)
{
    if (!check_port(port, err))
        return false;
    gb_client *client = (gb_client *)port;
    GB_AUTO_LINK link;
    return gb_client_connect(client, "restore", restore_request(spec, memory), &link, err) &&
           send_stream(&link, source, context, err) &&
           await_sandbox(client, &link, handle, info, err);
}
