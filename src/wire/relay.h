/* Sockets carried over the guest channel. The guest and the keeper each run one end, and neither
 * trusts the other's frames. Every stream has a window of its own, so a stalled one holds up no
 * other and buffers a bounded amount. Half-closes pass through.
 *
 * A system call is dear in a sandbox, so a long download needs large frames. The end that receives
 * may widen the window of a few streams by giving more credit than it owes. */
#ifndef GB_WIRE_RELAY_H
#define GB_WIRE_RELAY_H

#include "wire/channel.h"

#define GB_STREAMS_MAX 512

#define GB_WIDE_FRAME_SIZE (8 * GB_CHUNK_SIZE)

/* Nobody adds to a link while it has this much left to send. */
#define GB_BACKLOG_MAX (4 * GB_CHUNK_SIZE)

typedef struct gb_relay {
    gb_link *channel;
    struct gb_relayed *streams;
    size_t count;
    size_t wide_places; /* how many more windows this end may widen */
} gb_relay;

/* Takes over a non-blocking socket. The relay must hold fewer than GB_STREAMS_MAX. */
void gb_relay_add(gb_relay *relay, uint32_t id, int fd);

/* Fills one watch for each stream and returns their number. After poll(), and before anything else
 * touches the relay, gb_relay_serve takes the same array. */
size_t gb_relay_watch(const gb_relay *relay, struct pollfd *watches);
void gb_relay_serve(gb_relay *relay, const struct pollfd *watches);

/* False if the frame is not a stream's, or breaks the rules. A closed stream's are dropped. */
bool gb_relay_take(gb_relay *relay, const gb_frame *frame);

/* Closes every stream, without a word to the other end. */
void gb_relay_clear(gb_relay *relay);

#endif
