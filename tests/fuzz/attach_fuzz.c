/* What an attached client sends, from its bytes to the frames that the keeper would get. */
#include "fuzz/support/target.h"
#include "worker/common/schema.h"
#include "worker/fronts/http/attach_frames.h"

#define CREDIT 100

static bool is_admitted(gb_link *client)
{
    gb_frame frame;
    json_auto_t *request = NULL;
    gb_error err;
    if (!gb_link_next(client, &frame))
        return false;
    if (!gb_attach_read_request(NULL, &frame, &request, &err)) {
        REQUIRE(err.status == GB_BAD_REQUEST || err.status == GB_TOO_LARGE);
        return false;
    }
    const char *id = gb_json_string(json_object_get(request, "process_id"));
    REQUIRE(json_is_object(json_object_get(request, "start")) == !id);
    REQUIRE(gb_member_number(request, "cursor", 0) < GB_CURSOR_LATEST);
    return true;
}

/* The keeper also takes frames that cancel, hold and confirm, which no client may send. */
static void check_passed(gb_link *keeper)
{
    size_t input = 0;
    bool ended = false;
    uint32_t number;
    for (gb_frame frame; gb_link_next(keeper, &frame);) {
        REQUIRE(frame.stream == 0);
        if (frame.kind == GB_WIRE_DATA)
            REQUIRE(!ended && (input += frame.size) <= CREDIT);
        else if (frame.kind == GB_WIRE_END)
            ended = true;
        else if (frame.kind == GB_WIRE_SIGNAL)
            REQUIRE(gb_frame_number(&frame, &number) && number >= 1 && number <= 64);
        else
            REQUIRE(frame.kind == GB_WIRE_RESIZE && gb_frame_number(&frame, &number));
    }
    REQUIRE(keeper->in.length == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GB_AUTO_LINK client = gb_link_over(-1, GB_ATTACH_REQUEST_MAX);
    GB_AUTO_LINK keeper = gb_link_over(-1, GB_CHUNK_SIZE);
    GB_AUTO_PROCESS_LINK process = {.link = gb_link_over(-1, 0), .credit = CREDIT};
    gb_buffer_append(&client.in, data, size);
    if (!is_admitted(&client))
        return 0;
    bool input_ended = false;
    gb_error err = {0};
    gb_frame frame;
    while (gb_link_next(&client, &frame) &&
           gb_attach_pass_input(&frame, &process, &input_ended, &err))
        continue;
    REQUIRE(err.status == GB_OK || err.status == GB_BAD_REQUEST);
    gb_buffer_append(&keeper.in, process.link.out.data, process.link.out.length);
    check_passed(&keeper);
    return 0;
}
