/* A keeper's sessions for commands, processes and ports. The input is what clients send, and each
 * frame of kind 0 starts another connection: a command's if its stream is odd. The guest is silent.
 */
#include "base/fd.h"
#include "base/json.h"
#include "fuzz/support/frames.h"
#include "fuzz/support/keeper.h"
#include "fuzz/support/target.h"
#include "keeper/loop.h"
#include "wire/protocol.h"

#define CLIENTS_MAX 8

/* Whatever is asked, the answer is whole frames, and an error is its last and not internal. */
static void check_answer(int client)
{
    GB_AUTO_BUFFER received = {0};
    receive_all(client, &received);
    bytes answer = {(const uint8_t *)received.data, received.length};
    for (gb_frame frame; take_frame(&answer, &frame);) {
        json_auto_t *message = NULL;
        if (frame.kind == GB_WIRE_REPLY || frame.kind == GB_WIRE_ITEM ||
            frame.kind == GB_WIRE_ERROR)
            REQUIRE_OK(gb_json_parse(frame.data, frame.size, &message, &err));
        REQUIRE(frame.kind != GB_WIRE_ERROR || answer.size == 0);
    }
    REQUIRE(answer.size == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    gb_keeper *keeper = open_keeper();
    int descriptors = count_descriptors();
    boot_guest(keeper);
    gb_link clients[CLIENTS_MAX];
    size_t count = 0;
    bytes input = {data, GB_MIN(size, GB_CHUNK_SIZE)};
    for (gb_frame frame; take_frame(&input, &frame); run_keeper_briefly(keeper)) {
        int ends[2];
        if (frame.kind == 0 && count < CLIENTS_MAX) {
            REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
            clients[count++] = gb_link_over(ends[0], 0);
            gb_loop_admit(keeper, frame.stream % 2 ? GB_MESSAGE_EXECUTE : GB_MESSAGE_PROCESSES,
                          ends[1]);
        } else if (count) {
            gb_link *client = &clients[frame.stream % count];
            gb_link_put(client, frame.kind, 0, frame.data, frame.size);
            gb_link_flush(client);
        }
    }
    while (count--) {
        check_answer(clients[count].fd);
        gb_link_release(&clients[count]);
    }
    close_keeper(keeper);
    REQUIRE(count_descriptors() == descriptors);
    return 0;
}
