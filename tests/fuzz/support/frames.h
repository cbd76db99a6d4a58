/* An input as the frames of wire/link.h, read without the code under test. */
#ifndef GB_TESTS_FUZZ_SUPPORT_FRAMES_H
#define GB_TESTS_FUZZ_SUPPORT_FRAMES_H

#include "wire/link.h"

#include <sys/socket.h>

#define FRAME_HEADER_SIZE 8

typedef struct bytes {
    const uint8_t *data;
    size_t size;
} bytes;

/* False, and takes nothing, unless a whole frame is at the front. */
bool take_frame(bytes *from, gb_frame *frame);

/* A socket from which the input can be read, and then its end. `peer` gets the other socket. With
 * SOCK_SEQPACKET for `type`, each read gives a frame or a part of one, as from a peer that takes
 * its time. That does not suit a reader that asks for less, or splices. */
int socket_saying(bytes input, int type, int *peer);

/* Appends all that can be read now. */
void receive_all(int socket, gb_buffer *received);

#endif
