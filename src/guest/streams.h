/* A job's standard streams: pipes or a terminal, carried by the relay. What background processes
 * write after their job has ended is read and discarded, so that they neither block nor die. */
#ifndef GB_GUEST_STREAMS_H
#define GB_GUEST_STREAMS_H

#include "wire/relay.h"

#include <sys/types.h>

typedef struct gb_stream_ends {
    int ours, theirs; /* either may be -1 */
} gb_stream_ends;

typedef struct gb_streams {
    gb_relay relay;
    int leftovers; /* an epoll set of ended jobs' output */
    size_t slot;
    gb_stream_ends spares[3]; /* for the next job; its input is /dev/null */
    uid_t spares_user;
} gb_streams;

/* Sets errno, as the next three do. */
bool gb_streams_init(gb_streams *streams, gb_link *channel);

/* Makes the next job's pipes ahead of it, for the user that it is likely to have. */
bool gb_streams_prepare(gb_streams *streams, uid_t user);

/* The caller closes those of `stdio` that are not negative, even on failure. `terminal` gets a
 * descriptor of the controlling side. */
bool gb_streams_open_pipes(gb_streams *streams, uint32_t job, uid_t user, bool has_stdin,
                           int stdio[3]);
bool gb_streams_open_terminal(gb_streams *streams, uint32_t job, uid_t user, int stdio[3],
                              int *terminal);

/* Sends what one output stream holds now, and takes it from the relay. Returns its descriptor, or
 * -1 if it has ended. */
int gb_streams_drain(gb_streams *streams, uint32_t id);

/* Takes over such a descriptor, or -1, and discards whatever still comes from it. */
void gb_streams_discard(gb_streams *streams, int output);

/* Sends all that the job has written so far, and closes every stream that it owns. */
void gb_streams_close(gb_streams *streams, uint32_t job);

void gb_streams_watch(gb_streams *streams, gb_watches *watches);
void gb_streams_serve(gb_streams *streams, const gb_watches *watches);

#endif
