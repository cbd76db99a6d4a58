/* The keeper's end of the guest channel, through a boot, a command, a process beside it and a
 * connection to a port. The input is all that the guest says. If its size is odd, the command is
 * a cell. */
#include "base/clock.h"
#include "base/fd.h"
#include "fuzz/support/frames.h"
#include "fuzz/support/keeper.h"
#include "fuzz/support/target.h"
#include "keeper/loop.h"
#include "wire/protocol.h"

#include <string.h>
#include <unistd.h>

#define OUTPUT_MAX 256
#define COMMAND GB_IDS_PER_BLOCK /* The process and the port have the next two blocks. */

/* What a guest's frames say of the command. */
typedef struct account {
    gb_buffer output; /* each byte after the number of its stream */
    bool is_cell, exited, over_a_limit;
    uint32_t exit_code;
} account;

static void add_output(gb_buffer *output, bool is_stdout, const gb_frame *frame)
{
    for (size_t i = 0; i < frame->size; i++)
        gb_buffer_append(output, (char[]){is_stdout ? '1' : '2', frame->data[i]}, 2);
}

static void read_account(bytes input, account *said)
{
    for (gb_frame frame; take_frame(&input, &frame);) {
        gb_job_report report = {0};
        bool is_stdout = frame.stream == COMMAND + STDOUT_FILENO;
        if (frame.kind == GB_CHANNEL_STREAM_DATA &&
            (is_stdout || frame.stream == COMMAND + STDERR_FILENO))
            add_output(&said->output, is_stdout, &frame);
        if (frame.kind == GB_CHANNEL_EXITED && frame.stream == COMMAND && !said->exited) {
            said->exited = gb_frame_struct(&frame, &report, sizeof report);
            said->exit_code = report.exit_code;
        }
        said->over_a_limit |=
            frame.kind == GB_CHANNEL_OVER_PIDS || frame.kind == GB_CHANNEL_OVER_MEMORY;
    }
}

static void check_ending(const gb_frame *last, const account *said)
{
    json_auto_t *reply = NULL;
    gb_error failure;
    gb_result result = {0};
    if (!gb_wire_open(last, GB_WIRE_REPLY, &reply, &failure)) {
        REQUIRE(failure.status == GB_OUTCOME_UNKNOWN ||
                (said->is_cell && failure.status == GB_QUOTA_EXCEEDED));
        return;
    }
    REQUIRE_OK(gb_result_decode(reply, &result, &err));
    if (result.killed_by == GB_KILL_PIDS || result.killed_by == GB_KILL_MEMORY)
        REQUIRE(said->over_a_limit);
    else if (result.killed_by == GB_KILL_OUTPUT_LIMIT)
        REQUIRE(said->output.length > 2 * OUTPUT_MAX);
    else if (result.killed_by != GB_KILL_DISK) /* which the host's own disk decides */
        REQUIRE(!result.killed_by && said->exited && (uint32_t)result.exit_code == said->exit_code);
}

/* A guest cannot put a result, an error or an egress decision in the keeper's mouth. */
static void check_command(int client, bytes input)
{
    account said = {.is_cell = input.size % 2};
    GB_AUTO_BUFFER passed = {0};
    GB_AUTO_BUFFER output = {0};
    read_account(input, &said);
    receive_all(client, &passed);
    bytes rest = {(const uint8_t *)passed.data, passed.length};
    gb_frame frame;
    for (size_t requests = 0; take_frame(&rest, &frame) && rest.size;)
        if (frame.kind == GB_WIRE_STDOUT || frame.kind == GB_WIRE_STDERR)
            add_output(&output, frame.kind == GB_WIRE_STDOUT, &frame);
        else if (frame.kind == GB_WIRE_BRIDGE)
            REQUIRE(++requests == 1 && !memchr(frame.data, '\n', frame.size));
        else
            REQUIRE(frame.kind == GB_WIRE_TURN || frame.kind == GB_WIRE_CREDIT ||
                    (said.is_cell && frame.kind == GB_WIRE_REPORT));
    REQUIRE(rest.size == 0 && output.length <= GB_MIN(2 * OUTPUT_MAX, said.output.length));
    REQUIRE(!output.length || memcmp(output.data, said.output.data, output.length) == 0);
    check_ending(&frame, &said);
    gb_buffer_release(&said.output);
}

static int connect_client(gb_keeper *keeper, gb_message_kind kind, json_t *request)
{
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    GB_AUTO_LINK link = gb_link_over(ends[0], 0);
    gb_wire_put(&link, GB_WIRE_REQUEST, request);
    gb_link_flush(&link);
    gb_loop_admit(keeper, kind, ends[1]);
    run_keeper_briefly(keeper);
    return gb_take_fd(&link.fd);
}

static json_t *new_order(void)
{
    gb_command command = {.argv = (const char *[]){"true", NULL},
                          .working_directory = "",
                          .maximum_output_bytes = OUTPUT_MAX};
    gb_execute_options options = {.stream_stdin = true,
                                  .bridge = &(gb_bridge_endpoint){"/bridge", "token"}};
    json_t *order = gb_order_encode(&command, &options);
    json_object_del(order, "confirms");
    return order;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    gb_keeper *keeper = open_keeper();
    gb_guest *guest = &keeper->supervisor.guest;
    int descriptors = count_descriptors(), peer;
    boot_guest(keeper);
    json_t *start = gb_process_request_encode(&(gb_process_request){"start", "p", .attach = true});
    json_object_set_new(start, "order", new_order());
    json_t *connect = gb_process_request_encode(&(gb_process_request){"connect", .port = 80});
    json_t *order = new_order();
    if (size % 2)
        gb_order_add_cell(order, &(gb_cell){.context = "python/default", .code = "1"});
    int command = connect_client(keeper, GB_MESSAGE_EXECUTE, order);
    int process = connect_client(keeper, GB_MESSAGE_PROCESSES, start);
    int port = connect_client(keeper, GB_MESSAGE_PROCESSES, connect);
    REQUIRE(gb_table_find_job(&keeper->supervisor.table, COMMAND));

    close(guest->channel.fd);
    guest->channel.fd = socket_saying((bytes){data, size}, SOCK_SEQPACKET, &peer);
    for (size_t reads = 0; guest->state != GB_GUEST_HALTED; reads++) {
        REQUIRE(reads <= size + 1);
        gb_loop_pass(keeper, -1, 0);
    }
    /* With the guest gone, nothing may be left running. */
    run_keeper_briefly(keeper);
    for (const gb_process *each = keeper->supervisor.table.oldest; each; each = each->next)
        REQUIRE(each->info.ended);
    check_command(command, (bytes){data, size});
    close(command), close(process), close(port), close(peer);
    close_keeper(keeper);
    REQUIRE(count_descriptors() == descriptors);
    return 0;
}
