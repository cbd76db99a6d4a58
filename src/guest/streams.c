#include "guest/streams.h"

#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define WIDE_STREAMS 4 /* few, since their buffers count against the memory limit */

bool gb_streams_init(gb_streams *streams, gb_link *channel)
{
    *streams = (gb_streams){.relay = {.channel = channel, .wide_places = WIDE_STREAMS},
                            .leftovers = epoll_create1(EPOLL_CLOEXEC),
                            .spares = {{-1, -1}, {-1, -1}, {-1, -1}}};
    return streams->leftovers >= 0;
}

static void add_stream(gb_streams *streams, uint32_t job, int number, int fd)
{
    gb_relay_add(&streams->relay, job + (uint32_t)number, fd,
                 number == STDIN_FILENO ? GB_STREAM_SINK : GB_STREAM_SOURCE, job);
}

static void close_ends(gb_stream_ends *ends)
{
    gb_close(&ends->ours);
    gb_close(&ends->theirs);
}

static bool make_pipe(uid_t user, int number, gb_stream_ends *made)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    *made = (gb_stream_ends){ends[number == STDIN_FILENO], ends[number != STDIN_FILENO]};
    /* As its owner the user can open the pipe again, as `echo > /dev/stderr` does. */
    if (fcntl(made->ours, F_SETFL, O_NONBLOCK) != 0 || fchown(ends[0], user, user) != 0)
        close_ends(made);
    return made->ours >= 0;
}

bool gb_streams_prepare(gb_streams *streams, uid_t user)
{
    gb_stream_ends *spares = streams->spares;
    if (user != streams->spares_user) {
        close_ends(&spares[STDOUT_FILENO]);
        close_ends(&spares[STDERR_FILENO]);
        streams->spares_user = user;
    }
    if (spares[STDIN_FILENO].theirs < 0)
        spares[STDIN_FILENO].theirs = open("/dev/null", O_RDONLY | O_CLOEXEC);
    for (int number = STDOUT_FILENO; number <= STDERR_FILENO; number++)
        if (spares[number].theirs < 0 && !make_pipe(user, number, &spares[number]))
            return false;
    return spares[STDIN_FILENO].theirs >= 0;
}

bool gb_streams_open_pipes(gb_streams *streams, uint32_t job, uid_t user, bool has_stdin,
                           int stdio[3])
{
    gb_stream_ends input;
    if (!gb_streams_prepare(streams, user) || (has_stdin && !make_pipe(user, STDIN_FILENO, &input)))
        return false;
    for (int number = 0; number < 3; number++) {
        gb_stream_ends *ends =
            number == STDIN_FILENO && has_stdin ? &input : &streams->spares[number];
        stdio[number] = gb_take_fd(&ends->theirs);
        if (ends->ours >= 0)
            add_stream(streams, job, number, gb_take_fd(&ends->ours));
    }
    return true;
}

static bool add_terminal(gb_streams *streams, uint32_t job, int number, int terminal)
{
    int fd = fcntl(terminal, F_DUPFD_CLOEXEC, 0);
    if (fd >= 0)
        add_stream(streams, job, number, fd);
    return fd >= 0 && fcntl(fd, F_SETFL, O_NONBLOCK) == 0;
}

bool gb_streams_open_terminal(gb_streams *streams, uint32_t job, uid_t user, int stdio[3],
                              int *terminal)
{
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    char name[32];
    *terminal = open("/dev/ptmx", flags);
    if (*terminal < 0 || unlockpt(*terminal) != 0 ||
        (errno = ptsname_r(*terminal, name, sizeof name)) != 0)
        return false;
    for (int number = 0; number < 3; number++)
        if ((stdio[number] = open(name, flags)) < 0)
            return false;
    return fchown(stdio[0], user, user) == 0 &&
           add_terminal(streams, job, STDIN_FILENO, *terminal) &&
           add_terminal(streams, job, STDOUT_FILENO, *terminal);
}

int gb_streams_drain(gb_streams *streams, uint32_t id)
{
    GB_AUTO_CLOSE int output = gb_relay_withdraw(&streams->relay, id);
    if (output < 0)
        return -1;
    /* No further than what is there now, for a background process may write for ever. A terminal
     * holds more than it tells. */
    int waiting = 0;
    ioctl(output, FIONREAD, &waiting);
    if (waiting && isatty(output))
        waiting = GB_LAST_OUTPUT_MAX;
    ssize_t got = 1;
    for (ssize_t sent = 0; got > 0 && sent <= GB_MIN(waiting, GB_LAST_OUTPUT_MAX); sent += got)
        got = gb_link_put_from(streams->relay.channel, GB_CHANNEL_STREAM_DATA, id, output,
                               GB_CHUNK_SIZE);
    return got > 0 || (got < 0 && errno == EAGAIN) ? gb_take_fd(&output) : -1;
}

void gb_streams_discard(gb_streams *streams, int output)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = output};
    if (output >= 0 && epoll_ctl(streams->leftovers, EPOLL_CTL_ADD, output, &event) != 0)
        close(output);
}

void gb_streams_close(gb_streams *streams, uint32_t job)
{
    gb_streams_discard(streams, gb_streams_drain(streams, job + STDOUT_FILENO));
    gb_streams_discard(streams, gb_streams_drain(streams, job + STDERR_FILENO));
    gb_relay_close_owned(&streams->relay, job);
}

void gb_streams_watch(gb_streams *streams, gb_watches *watches)
{
    streams->slot = gb_watch(watches, streams->leftovers, POLLIN);
    gb_relay_watch(&streams->relay, watches);
}

static void discard_leftovers(const gb_streams *streams)
{
    struct epoll_event ready[16];
    char waste[GB_CHUNK_SIZE];
    int count = epoll_wait(streams->leftovers, ready, GB_COUNT(ready), 0);
    for (int i = 0; i < count; i++) {
        ssize_t got = read(ready[i].data.fd, waste, sizeof waste);
        if (got == 0 || (got < 0 && errno != EAGAIN))
            close(ready[i].data.fd);
    }
}

void gb_streams_serve(gb_streams *streams, const gb_watches *watches)
{
    gb_relay_serve(&streams->relay, watches);
    if (gb_watched(watches, streams->slot))
        discard_leftovers(streams);
}
