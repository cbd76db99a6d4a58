/* The keeper's end of the guest channel, through a boot, one command and the rest after it. The
 * input is all that the guest says. */
#include "base/fd.h"
#include "fuzz/support/frames.h"
#include "fuzz/support/target.h"
#include "keeper/command.h"
#include "wire/protocol.h"
#include "workspace/volume.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define OUTPUT_MAX 256

static int channel = -1; /* the executor's answer to a plea for a boot */

gb_usage __wrap_gb_plead(gb_plea plea, int *fd);
gb_usage __wrap_gb_plead(gb_plea plea, int *fd)
{
    REQUIRE(plea != GB_PLEA_PROXY); /* the command has no grant */
    if (plea == GB_PLEA_BOOT)
        *fd = gb_take_fd(&channel);
    return (gb_usage){0};
}

/* The volume stays empty, and its events are a pipe that says nothing. */
static gb_keeper *the_keeper(void)
{
    static const char *const no_variables[] = {NULL};
    static gb_keeper keeper = {
        .setup.start_budget_seconds = 600,
        .bound.spec = {.limits.wall_clock_seconds = 600, .environment = no_variables},
    };
    if (keeper.volume)
        return &keeper;
    while (fcntl(GB_KEEPER_VOLUME_FD, F_GETFD) < 0)
        REQUIRE(open(scratch_directory(), O_RDONLY | O_CLOEXEC) >= 0);
    int events[2];
    REQUIRE(pipe2(events, O_NONBLOCK | O_CLOEXEC) == 0);
    REQUIRE_OK(gb_cancel_new(&keeper.ending, &err));
    int root = open(scratch_directory(), O_RDONLY | O_CLOEXEC);
    keeper.volume = gb_volume_open(&(gb_volume_setup){root, dup(root), events[0], 1 << 20, 100});
    return &keeper;
}

/* What a guest's frames add up to, until the first that ends a command whatever came before. */
typedef struct account {
    gb_buffer output; /* each byte after the number of its stream */
    bool exited, over_a_limit;
    uint32_t exit_code;
} account;

static void add_output(gb_buffer *output, bool is_stdout, const gb_frame *frame)
{
    for (size_t i = 0; i < frame->size; i++)
        gb_buffer_append(output, (char[]){is_stdout ? '1' : '2', frame->data[i]}, 2);
}

static bool is_for_the_guest_to_say(uint8_t kind)
{
    return (kind >= GB_CHANNEL_CREDIT && kind < GB_CHANNEL_FILL && kind != GB_CHANNEL_KILL) ||
           kind == GB_CHANNEL_OVER_MEMORY;
}

static void read_account(bytes input, account *said)
{
    gb_frame frame;
    REQUIRE(take_frame(&input, &frame) && frame.kind == GB_CHANNEL_READY);
    REQUIRE(take_frame(&input, &frame) && frame.kind == GB_CHANNEL_FILLED);
    while (take_frame(&input, &frame) && is_for_the_guest_to_say(frame.kind)) {
        if (frame.kind == GB_CHANNEL_STDOUT || frame.kind == GB_CHANNEL_STDERR)
            add_output(&said->output, frame.kind == GB_CHANNEL_STDOUT, &frame);
        if (frame.kind == GB_CHANNEL_EXITED && !said->exited)
            said->exited = gb_frame_number(&frame, &said->exit_code);
        said->over_a_limit |=
            frame.kind == GB_CHANNEL_OVER_PIDS || frame.kind == GB_CHANNEL_OVER_MEMORY;
    }
}

/* A guest cannot put a result, an error or an egress decision in the keeper's mouth. */
static void check_passed_on(const gb_buffer *passed, const account *said)
{
    GB_AUTO_BUFFER output = {0};
    bytes rest = {(const uint8_t *)passed->data, passed->length};
    size_t requests = 0;
    for (gb_frame frame; take_frame(&rest, &frame);) {
        if (frame.kind == GB_WIRE_STDOUT || frame.kind == GB_WIRE_STDERR)
            add_output(&output, frame.kind == GB_WIRE_STDOUT, &frame);
        else if (frame.kind == GB_WIRE_BRIDGE)
            REQUIRE(++requests == 1 && !memchr(frame.data, '\n', frame.size));
        else
            REQUIRE(frame.kind == GB_WIRE_CREDIT);
    }
    REQUIRE(rest.size == 0 && output.length <= GB_MIN(2 * OUTPUT_MAX, said->output.length));
    REQUIRE(!output.length || memcmp(output.data, said->output.data, output.length) == 0);
}

static void run_command(gb_guest *guest, bytes input)
{
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    GB_AUTO_LINK client = gb_link_over(ends[0], GB_PROTOCOL_FRAME_MAX);
    gb_order order = {.maximum_output_bytes = OUTPUT_MAX, .bridge_socket = "/bridge"};
    gb_result result = {0};
    gb_error failure;
    account said = {0};
    read_account(input, &said);
    if (!gb_command_run(guest, &client, &order, "", (gb_usage){0}, &result, &failure))
        REQUIRE(failure.status == GB_OUTCOME_UNKNOWN && guest->channel.fd < 0);
    else if (result.killed_by == GB_KILL_PIDS || result.killed_by == GB_KILL_MEMORY)
        REQUIRE(said.over_a_limit);
    else if (result.killed_by == GB_KILL_OUTPUT_LIMIT)
        REQUIRE(said.output.length > 2 * OUTPUT_MAX);
    else if (result.killed_by != GB_KILL_DISK) /* which the host's own disk decides */
        REQUIRE(!result.killed_by && said.exited && said.exit_code <= UINT8_MAX &&
                (uint32_t)result.exit_code == said.exit_code);
    GB_AUTO_BUFFER passed = {0};
    receive_all(ends[1], &passed);
    gb_buffer_append(&passed, client.out.data, client.out.length);
    check_passed_on(&passed, &said);
    gb_buffer_release(&said.output);
    close(ends[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    gb_guest guest = gb_guest_of(the_keeper());
    int descriptors = count_descriptors(), peer;
    channel = socket_saying((bytes){data, size}, SOCK_SEQPACKET, &peer);
    guest.keeper->end_reason = GB_NOT_KILLED;
    gb_error failure;
    if (gb_guest_wake(&guest, &(gb_usage){0}, &failure))
        run_command(&guest, (bytes){data, size});
    else
        REQUIRE(failure.status == GB_EXECUTION_UNAVAILABLE && guest.channel.fd < 0);
    guest.keeper->end_reason = GB_KILL_CANCELLED;
    for (size_t reads = 0; guest.channel.fd >= 0; reads++) {
        REQUIRE(reads <= size && gb_guest_rest(&guest) == -1);
        if (guest.channel.fd >= 0)
            gb_link_fill(&guest.channel);
    }
    close(peer);
    REQUIRE(count_descriptors() == descriptors);
    return 0;
}
