#include "cli/attach/frames.h"

#include "base/error.h"
#include "cli/client.h"
#include "wire/protocol.h"

#include <unistd.h>

static bool fail_malformed(gb_error *err)
{
    return GB_FAIL(err, GB_OUTCOME_UNKNOWN, "the server sent a malformed frame");
}

bool gb_attached_take(gb_attached *attached, const gb_frame *frame, gb_error *err)
{
    json_auto_t *message = NULL;
    uint32_t credit;
    switch (frame->kind) {
    case GB_WIRE_STDOUT:
    case GB_WIRE_STDERR:
        attached->output_fd = frame->kind == GB_WIRE_STDOUT ? STDOUT_FILENO : STDERR_FILENO;
        gb_buffer_append(&attached->output, frame->data, frame->size);
        return true;
    case GB_WIRE_CREDIT:
        if (!gb_frame_number(frame, &credit))
            return fail_malformed(err);
        attached->credit = GB_MIN(attached->credit + credit, UINT32_MAX);
        return true;
    case GB_WIRE_REPLY:
        if (!gb_json_parse(frame->data, frame->size, &message, err))
            return fail_malformed(err);
        attached->result = attached->started ? GB_TAKE(message) : NULL;
        attached->started = true;
        return true;
    case GB_WIRE_ERROR:
        return gb_json_parse(frame->data, frame->size, &attached->refusal, err)
                   ? gb_client_refusal(attached->refusal, err)
                   : fail_malformed(err);
    default:
        return true;
    }
}

void gb_attached_release(gb_attached *attached)
{
    gb_buffer_release(&attached->output);
    json_decref(attached->result);
    json_decref(attached->refusal);
}
