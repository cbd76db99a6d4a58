#include "wire/client/results.h"

#include "base/clock.h"
#include "base/error.h"
#include "ports/adapter.h"
#include "wire/codec.h"

#define CONFIRM_TIMEOUT_MS 2000

static bool take_change(const gb_frame *frame, gb_result *result, gb_error *err)
{
    json_auto_t *item = NULL;
    gb_file_change change;
    if (result->files_changed_count == GB_LISTING_MAX)
        return GB_FAIL(err, GB_INTERNAL, "it listed too many changes");
    if (!gb_wire_open(frame, GB_WIRE_ITEM, &item, err) || !gb_change_decode(item, &change, err))
        return false;
    result->files_changed =
        gb_resize(result->files_changed, result->files_changed_count + 1, sizeof change);
    result->files_changed[result->files_changed_count++] = change;
    return true;
}

static bool take_tail(const gb_frame *frame, gb_result *result, gb_error *err)
{
    gb_output *tail =
        frame->stream == GB_STDOUT ? &result->standard_output_tail : &result->standard_error_tail;
    if (tail->data || frame->size > GB_OUTPUT_TAIL_MAX)
        return GB_FAIL(err, GB_INTERNAL, "it sent too much of the output's end");
    tail->data = gb_copy_bytes(frame->data, frame->size);
    tail->length = frame->size;
    return true;
}

bool gb_result_take(const gb_frame *frame, gb_result *result, json_t **reply, gb_error *err)
{
    if (frame->kind == GB_WIRE_ITEM)
        return take_change(frame, result, err);
    if (frame->kind == GB_WIRE_TAIL)
        return take_tail(frame, result, err);
    json_auto_t *message = NULL;
    if (!gb_wire_open(frame, GB_WIRE_REPLY, &message, err) ||
        !gb_result_decode(message, result, err))
        return false;
    *reply = GB_TAKE(message);
    return true;
}

/* It waits for the keeper to hang up, so that the caller's next request cannot overtake it. */
void gb_result_confirm(gb_link *link, const json_t *reply)
{
    gb_frame never;
    if (!json_is_true(json_object_get(reply, "confirm")))
        return;
    gb_link_put(link, GB_WIRE_ACK, 0, NULL, 0);
    gb_link_await(link, &never, gb_now_ms() + CONFIRM_TIMEOUT_MS);
}
