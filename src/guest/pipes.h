/* A command's standard streams, carried over the channel. Pipes that background processes still
 * hold when the command is over are read and discarded, so that they neither block nor die. */
#ifndef GB_GUEST_PIPES_H
#define GB_GUEST_PIPES_H

#include "wire/channel.h"

#define GB_PIPE_WATCHES 4

typedef struct gb_pipes {
    gb_link *channel;
    int ends[3]; /* the guest's ends of stdin, stdout and stderr, or -1 */
    gb_buffer input;
    bool input_ended;
    int leftovers; /* an epoll set of earlier commands' pipes */
    uid_t user;
} gb_pipes;

/* Both set errno. The caller closes those of `stdio` that are not negative, even on failure. */
bool gb_pipes_init(gb_pipes *pipes, gb_link *channel, uid_t user);
bool gb_pipes_open(gb_pipes *pipes, bool has_stdin, int stdio[3]);

/* STDIN or STDIN_END. */
void gb_pipes_take(gb_pipes *pipes, const gb_frame *frame);

void gb_pipes_watch(const gb_pipes *pipes, struct pollfd watches[GB_PIPE_WATCHES]);
void gb_pipes_serve(gb_pipes *pipes, const struct pollfd watches[GB_PIPE_WATCHES]);

/* Sends all output written so far, and lets go of the command. */
void gb_pipes_close(gb_pipes *pipes);

#endif
