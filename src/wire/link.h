/* Frames over a stream socket: the transport of the internal protocol and of the guest channel.
 * The peer is not trusted. A frame is its size (4 bytes), its stream (3), its kind (1) and then its
 * bytes, with numbers little-endian. Nothing here blocks unless it takes a deadline. */
#ifndef GB_WIRE_LINK_H
#define GB_WIRE_LINK_H

#include "base/watches.h"

#define GB_CHUNK_SIZE (64 * 1024) /* of bulk data in one frame */
#define GB_STREAM_ID_MAX 0xffffff

typedef struct gb_frame {
    uint8_t kind;
    uint32_t stream;
    const char *data; /* good until the link next reads */
    size_t size;
} gb_frame;

typedef struct gb_link {
    size_t frame_max;
    size_t read_size;
    gb_buffer in, out;
    int fd;         /* owned, or -1 */
    bool exact;     /* never read past the frame at hand, so that the socket can be passed on */
    bool is_device; /* no socket, but a port that was opened not to block */
    bool ended;     /* nothing more will arrive, though `in` may still hold frames */
    bool deaf;      /* the peer takes nothing more, so output is discarded */
    bool malformed; /* a frame was too large; also sets `ended` */
} gb_link;

#define GB_AUTO_LINK GB_CLEANUP(gb_link_release) gb_link

gb_link gb_link_over(int fd, size_t frame_max);
void gb_link_release(gb_link *link);

/* Both only queue. */
void gb_link_put(gb_link *link, uint8_t kind, uint32_t stream, const void *data, size_t size);
void gb_link_put_number(gb_link *link, uint8_t kind, uint32_t stream, uint32_t number);

/* gb_link_put without a copy: the caller fills the room, and then queues as much as it filled. */
char *gb_link_reserve(gb_link *link, size_t size);
void gb_link_commit(gb_link *link, uint8_t kind, uint32_t stream, size_t size);

/* Queues one read() of at most `size` bytes as a frame, without a copy. Returns what read() did. */
ssize_t gb_link_put_from(gb_link *link, uint8_t kind, uint32_t stream, int fd, size_t size);

/* Write and read what the socket will take or give now. */
void gb_link_flush(gb_link *link);
void gb_link_fill(gb_link *link);

/* The next whole frame that has been read. */
bool gb_link_next(gb_link *link, gb_frame *frame);

/* What to poll for. A hang-up is reported even when not `reading`. */
struct pollfd gb_link_watch(const gb_link *link, bool reading);

/* The same as a slot, which is 0 if there is nothing to read or to write. */
size_t gb_link_watch_in(const gb_link *link, bool reading, gb_watches *watches);

/* Flushes everything. False at the deadline, or if the peer is deaf. */
bool gb_link_drain(gb_link *link, int64_t deadline);

/* Waits for a frame, flushing meanwhile. False at the deadline or the end. */
bool gb_link_await(gb_link *link, gb_frame *frame, int64_t deadline);

/* False if the frame is not one number. */
bool gb_frame_number(const gb_frame *frame, uint32_t *number);

/* False unless the frame is exactly one struct of that size. */
bool gb_frame_struct(const gb_frame *frame, void *value, size_t size);

#endif
