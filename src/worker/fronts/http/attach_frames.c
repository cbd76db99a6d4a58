#include "worker/fronts/http/attach_frames.h"

#include "base/error.h"
#include "worker/common/schema.h"

#define SIGNAL_MAX 64

static const gb_field request_fields[] = {
    {"start", GB_OBJECT, .optional = true},
    {"process_id", GB_STRING, .optional = true, .minimum = 1, .maximum = GB_ID_SIZE - 1},
    {"cursor", GB_INTEGER, .optional = true, .maximum = INT64_C(1) << 53},
    {"kill_on_detach", GB_BOOLEAN, .optional = true},
    {0},
};

bool gb_attach_read_request(const gb_config *config, const gb_frame *frame, json_t **request,
                            gb_error *err)
{
    json_auto_t *read = NULL;
    if (frame->kind != GB_WIRE_REQUEST || frame->stream)
        return GB_FAIL(err, GB_BAD_REQUEST, "the first frame must be a REQUEST");
    if (!gb_parse_request(frame->data, frame->size, &read, err) ||
        !gb_schema_validate(config, request_fields, read, GB_BAD_REQUEST, err))
        return false;
    bool starts = json_object_get(read, "start");
    if (starts == (json_object_get(read, "process_id") != NULL) ||
        (starts && json_object_get(read, "cursor")))
        return GB_FAIL(err, GB_BAD_REQUEST, "send either start, or process_id with any cursor");
    *request = GB_TAKE(read);
    return true;
}

/* NULL if it has none. */
static const char *fault_of(const gb_frame *frame, size_t credit, bool input_ended)
{
    uint32_t number = 0;
    bool is_number = gb_frame_number(frame, &number);
    if (frame->stream)
        return "the three bytes before a frame's kind must be zero";
    switch (frame->kind) {
    case GB_WIRE_DATA:
        return input_ended                   ? "DATA came after END"
               : frame->size > GB_CHUNK_SIZE ? "DATA holds at most 64 KiB"
               : frame->size > credit        ? "DATA went beyond its CREDIT"
                                             : NULL;
    case GB_WIRE_END:
        return frame->size ? "END holds nothing" : NULL;
    case GB_WIRE_RESIZE:
        return is_number ? NULL : "RESIZE holds a number of 4 bytes";
    case GB_WIRE_SIGNAL:
        return is_number && number >= 1 && number <= SIGNAL_MAX
                   ? NULL
                   : "SIGNAL holds a number of 4 bytes, from 1 to 64";
    default:
        return "after its REQUEST a client sends only DATA, END, RESIZE and SIGNAL";
    }
}

bool gb_attach_pass_input(const gb_frame *frame, gb_process_link *process, bool *input_ended,
                          gb_error *err)
{
    const char *fault = fault_of(frame, process->credit, *input_ended);
    if (fault)
        return GB_FAIL(err, GB_BAD_REQUEST, "%s", fault);
    if (frame->kind == GB_WIRE_DATA)
        process->credit -= frame->size;
    *input_ended |= frame->kind == GB_WIRE_END;
    gb_link_put(&process->link, frame->kind, 0, frame->data, frame->size);
    return true;
}
