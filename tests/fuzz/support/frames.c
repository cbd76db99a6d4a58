#include "fuzz/support/frames.h"

#include "fuzz/support/target.h"

#define PIECES_MAX 100 /* fit a socket's buffer */

bool take_frame(bytes *from, gb_frame *frame)
{
    const uint8_t *head = from->data;
    if (from->size < FRAME_HEADER_SIZE)
        return false;
    size_t size = (size_t)(head[0] | head[1] << 8 | head[2] << 16) | (size_t)head[3] << 24;
    if (size > from->size - FRAME_HEADER_SIZE)
        return false;
    *frame = (gb_frame){head[7], (uint32_t)(head[4] | head[5] << 8 | head[6] << 16),
                        (const char *)head + FRAME_HEADER_SIZE, size};
    *from = (bytes){head + FRAME_HEADER_SIZE + size, from->size - FRAME_HEADER_SIZE - size};
    return true;
}

static void say(int socket, const uint8_t *data, size_t size)
{
    REQUIRE(size == 0 || send(socket, data, size, MSG_DONTWAIT) == (ssize_t)size);
}

int socket_saying(bytes input, int type, int *peer)
{
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) == 0);
    input.size = GB_MIN(input.size, GB_CHUNK_SIZE);
    gb_frame frame;
    for (int pieces = 0; pieces < PIECES_MAX && take_frame(&input, &frame); pieces += 2) {
        const uint8_t *start = (const uint8_t *)frame.data - FRAME_HEADER_SIZE;
        size_t cut = frame.size % FRAME_HEADER_SIZE;
        say(ends[1], start, cut);
        say(ends[1], start + cut, FRAME_HEADER_SIZE + frame.size - cut);
    }
    say(ends[1], input.data, input.size);
    shutdown(ends[1], SHUT_WR);
    *peer = ends[1];
    return ends[0];
}

void receive_all(int socket, gb_buffer *received)
{
    static char piece[4 * GB_CHUNK_SIZE];
    for (ssize_t got; (got = recv(socket, piece, sizeof piece, MSG_DONTWAIT)) > 0;)
        gb_buffer_append(received, piece, (size_t)got);
}
