/* The internal protocol, as the executor and a keeper read it. The input is what a client sends.
 * Each frame goes to every decoder, and the whole to a keeper's file service. */
#include "base/fd.h"
#include "base/json.h"
#include "fuzz/support/frames.h"
#include "fuzz/support/target.h"
#include "keeper/files.h"
#include "wire/protocol.h"

#include <glovebox/fake.h>
#include <string.h>

/* Each decodes a message and encodes it again. NULL if it is refused. */
typedef json_t *recoder(json_t *message, gb_error *err);

static json_t *recode_spec(json_t *message, gb_error *err)
{
    GB_CLEANUP(gb_owned_spec_release) gb_owned_spec owned = {0};
    return gb_spec_decode(message, &owned, err) ? gb_spec_encode(&owned.spec) : NULL;
}

static json_t *recode_order(json_t *message, gb_error *err)
{
    GB_CLEANUP(gb_order_release) gb_order order = {0};
    if (!gb_order_decode(message, &order, err))
        return NULL;
    gb_command command = GB_INIT(gb_command, .argv = gb_strings_vector(&order.argv),
                                 .working_directory = order.working_directory,
                                 .timeout_seconds = order.timeout_seconds,
                                 .maximum_output_bytes = order.maximum_output_bytes,
                                 .environment = gb_strings_vector(&order.environment),
                                 .truncate_output = order.truncate_output);
    gb_bridge_endpoint bridge = {.sandbox_socket = order.bridge_socket,
                                 .token = order.bridge_token};
    return gb_order_encode(&command, &GB_INIT(gb_execute_options, .stream_stdin = order.has_stdin,
                                              .shared_stdin = order.shared_stdin,
                                              .grant = order.grant, .bridge = &bridge));
}

static json_t *recode_handle(json_t *message, gb_error *err)
{
    gb_handle handle = {0};
    return gb_handle_decode(message, &handle, err) ? gb_handle_encode(&handle) : NULL;
}

static json_t *recode_request(json_t *message, gb_error *err)
{
    gb_process_request request = {0};
    return gb_process_request_decode(message, &request, err) ? gb_process_request_encode(&request)
                                                             : NULL;
}

static void check_round_trip(recoder *recode, json_t *message)
{
    gb_error refusal = {0};
    json_auto_t *first = recode(message, &refusal);
    if (!first) {
        REQUIRE(refusal.status == GB_EXECUTION_REJECTED || refusal.status == GB_WORKSPACE_ESCAPE);
        return;
    }
    json_auto_t *second = NULL;
    REQUIRE_OK(second = recode(first, &err));
    REQUIRE(json_equal(first, second));
    /* Nothing was made of a member that has another type. */
    for (void *at = json_object_iter(first); at; at = json_object_iter_next(first, at)) {
        json_t *given = json_object_get(message, json_object_iter_key(at));
        REQUIRE(!given || json_typeof(given) == json_typeof(json_object_iter_value(at)));
    }
}

static void decode_frames(bytes input)
{
    GB_AUTO_CLOSE int peer = -1;
    GB_AUTO_LINK link = gb_link_over(socket_saying(input, SOCK_SEQPACKET, &peer), GB_CHUNK_SIZE);
    input.size = GB_MIN(input.size, GB_CHUNK_SIZE);
    gb_frame frame, expected;
    while (gb_link_await(&link, &frame, INT64_MAX)) {
        REQUIRE(take_frame(&input, &expected));
        REQUIRE(frame.kind == expected.kind && frame.stream == expected.stream &&
                frame.size == expected.size && memcmp(frame.data, expected.data, frame.size) == 0);
        json_auto_t *message = NULL;
        gb_error failure = {0};
        if (!gb_wire_open(&frame, GB_WIRE_REQUEST, &message, &failure)) {
            REQUIRE(failure.status != GB_OK);
            continue;
        }
        check_round_trip(recode_spec, json_object_get(message, "spec"));
        check_round_trip(recode_handle, json_object_get(message, "handle"));
        check_round_trip(recode_order, message);
        check_round_trip(recode_request, message);
    }
    REQUIRE(!take_frame(&input, &expected));
}

/* The workspace is the fake's, so that no input can reach a file of this machine. */
static gb_workspace *open_workspace(gb_execution *port)
{
    gb_spec spec = GB_INIT(
        gb_spec, .tenant_id = "acme", .run_id = "run", .lease_epoch = 1,
        .image_digest = "sha256:0000000000000000000000000000000000000000000000000000000000000000");
    for (size_t i = 0; i < GB_LIMIT_COUNT; i++)
        gb_limit_set(&spec.limits, &gb_limit_fields[i], gb_limit_fields[i].minimum);
    gb_handle handle;
    gb_workspace *workspace = NULL;
    REQUIRE_OK(gb_provision(port, &spec, &handle, &err) &&
               gb_workspace_open(port, &handle, &workspace, &err) &&
               gb_workspace_write(workspace, "src/a.py", "pass", 4, NULL, NULL, &err));
    return workspace;
}

/* Whatever is asked, the answer is whole frames, and ends in a reply or an error. */
static void serve_files(bytes input)
{
    GB_AUTO(gb_execution) *port = NULL;
    REQUIRE_OK(gb_fake_open(&port, &err));
    GB_AUTO(gb_workspace) *workspace = open_workspace(port);
    GB_AUTO_CLOSE int peer = -1;
    GB_AUTO_BUFFER received = {0};
    gb_serve_files(workspace, &(gb_supervisor){0}, socket_saying(input, SOCK_STREAM, &peer));
    receive_all(peer, &received);
    bytes answer = {(const uint8_t *)received.data, received.length};
    gb_frame frame = {0};
    while (take_frame(&answer, &frame)) {
        json_auto_t *message = NULL;
        if (frame.kind != GB_WIRE_DATA)
            REQUIRE_OK(gb_json_parse(frame.data, frame.size, &message, &err));
    }
    REQUIRE(answer.size == 0 && (frame.kind == GB_WIRE_REPLY || frame.kind == GB_WIRE_ERROR));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    decode_frames((bytes){data, size});
    serve_files((bytes){data, size});
    return 0;
}
