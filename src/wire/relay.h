/* Sockets, pipes and terminals carried over the guest channel. The guest and the keeper each run
 * one end, and neither trusts the other's frames. Every stream has a window of its own, so a
 * stalled one holds up no other and buffers a bounded amount. Half-closes pass through.
 *
 * A system call is dear in a sandbox, so a long download needs large frames. The end that receives
 * may widen the window of a few streams by giving more credit than it owes. */
#ifndef GB_WIRE_RELAY_H
#define GB_WIRE_RELAY_H

#include "base/watches.h"
#include "wire/channel.h"

#define GB_STREAMS_MAX 512 /* that each side may have opened */

#define GB_STREAM_WINDOW (4 * GB_CHUNK_SIZE)
#define GB_WIDE_FRAME_SIZE (8 * GB_CHUNK_SIZE)
#define GB_LONG_OUTPUT_BYTES (1024 * 1024) /* from here on, a job's is moved in larger steps */

/* Nobody adds to a link while it has this much left to send. */
#define GB_BACKLOG_MAX (4 * GB_CHUNK_SIZE)

typedef struct gb_relay {
    gb_link *channel;
    struct gb_relayed *streams;
    size_t count;
    size_t opened_by_guest; /* of those */
    size_t wide_places;     /* how many more windows this end may widen */
    bool notices_hang_ups;  /* of sockets that have ended; a closed pair then closes its stream */
} gb_relay;

typedef enum gb_stream_shape {
    GB_STREAM_SOCKET,
    GB_STREAM_SOURCE, /* only read; its end is not passed on, since its job's is */
    GB_STREAM_SINK,   /* only written, and closed at its end; SIGPIPE must be ignored */
} gb_stream_shape;

/* Takes over a descriptor that does not block. `owner` is a job's id, or 0. */
void gb_relay_add(gb_relay *relay, uint32_t id, int fd, gb_stream_shape shape, uint32_t owner);
bool gb_relay_has(const gb_relay *relay, uint32_t id);

void gb_relay_watch(gb_relay *relay, gb_watches *watches);
void gb_relay_serve(gb_relay *relay, const gb_watches *watches);

/* False if the frame is not a stream's, or breaks the rules. A closed stream's are dropped. */
bool gb_relay_take(gb_relay *relay, const gb_frame *frame);

/* Closes a stream at both ends, and discards what has not been written yet. */
void gb_relay_abort(gb_relay *relay, uint32_t id);

/* These four close streams without a word to the other end. The first returns the descriptor to
 * the caller, or -1 if the stream is over. */
int gb_relay_withdraw(gb_relay *relay, uint32_t id);
void gb_relay_close_owned(gb_relay *relay, uint32_t owner);
void gb_relay_close_sockets(gb_relay *relay);
void gb_relay_clear(gb_relay *relay);

#endif
