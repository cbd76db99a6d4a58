#include "guest/pipes.h"

#include "base/fd.h"
#include "wire/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

bool gb_pipes_init(gb_pipes *pipes, gb_link *channel, uid_t user)
{
    *pipes =
        (gb_pipes){channel, {-1, -1, -1}, .leftovers = epoll_create1(EPOLL_CLOEXEC), .user = user};
    return pipes->leftovers >= 0;
}

static bool open_pipe(gb_pipes *pipes, int number, int stdio[3])
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    pipes->ends[number] = ends[number == STDIN_FILENO];
    stdio[number] = ends[number != STDIN_FILENO];
    /* As its owner the user can open the pipe again, as `echo > /dev/stderr` does. */
    return fchown(ends[0], pipes->user, pipes->user) == 0 &&
           fcntl(pipes->ends[number], F_SETFL, O_NONBLOCK) == 0;
}

bool gb_pipes_open(gb_pipes *pipes, bool has_stdin, int stdio[3])
{
    pipes->input_ended = false;
    if (has_stdin)
        gb_link_put_number(pipes->channel, GB_CHANNEL_CREDIT, 0, GB_STDIN_WINDOW);
    else
        stdio[STDIN_FILENO] = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return (has_stdin ? open_pipe(pipes, STDIN_FILENO, stdio) : stdio[STDIN_FILENO] >= 0) &&
           open_pipe(pipes, STDOUT_FILENO, stdio) && open_pipe(pipes, STDERR_FILENO, stdio);
}

static void close_input(gb_pipes *pipes)
{
    gb_close(&pipes->ends[STDIN_FILENO]);
    gb_buffer_release(&pipes->input);
}

static void feed(gb_pipes *pipes)
{
    gb_buffer *input = &pipes->input;
    ssize_t written =
        input->length ? write(pipes->ends[STDIN_FILENO], input->data, input->length) : 0;
    bool refused = written < 0 && errno != EAGAIN && errno != EINTR;
    if (written > 0) {
        gb_buffer_consume(input, (size_t)written);
        gb_link_put_number(pipes->channel, GB_CHANNEL_CREDIT, 0, (uint32_t)written);
    }
    if (refused || (pipes->input_ended && !input->length))
        close_input(pipes);
}

void gb_pipes_take(gb_pipes *pipes, const gb_frame *frame)
{
    if (pipes->ends[STDIN_FILENO] < 0)
        return;
    gb_buffer_append(&pipes->input, frame->data, frame->size);
    pipes->input_ended = frame->kind == GB_CHANNEL_STDIN_END;
    feed(pipes);
}

void gb_pipes_watch(const gb_pipes *pipes, struct pollfd watches[GB_PIPE_WATCHES])
{
    bool has_room = pipes->channel->out.length < GB_BACKLOG_MAX;
    watches[STDIN_FILENO] = (struct pollfd){
        .fd = pipes->input.length ? pipes->ends[STDIN_FILENO] : -1, .events = POLLOUT};
    for (int number = STDOUT_FILENO; number <= STDERR_FILENO; number++)
        watches[number] =
            (struct pollfd){.fd = has_room ? pipes->ends[number] : -1, .events = POLLIN};
    watches[3] = (struct pollfd){.fd = pipes->leftovers, .events = POLLIN};
}

/* Returns how much it sent. */
static size_t forward(gb_pipes *pipes, int number)
{
    uint8_t kind = number == STDOUT_FILENO ? GB_CHANNEL_STDOUT : GB_CHANNEL_STDERR;
    ssize_t got = gb_link_put_from(pipes->channel, kind, 0, pipes->ends[number], GB_CHUNK_SIZE);
    if (got == 0)
        gb_close(&pipes->ends[number]);
    return (size_t)GB_MAX(got, 0);
}

static void discard_leftovers(const gb_pipes *pipes)
{
    struct epoll_event ready[16];
    char waste[GB_CHUNK_SIZE];
    int count = epoll_wait(pipes->leftovers, ready, GB_COUNT(ready), 0);
    for (int i = 0; i < count; i++)
        if (read(ready[i].data.fd, waste, sizeof waste) == 0)
            close(ready[i].data.fd);
}

void gb_pipes_serve(gb_pipes *pipes, const struct pollfd watches[GB_PIPE_WATCHES])
{
    if (watches[STDIN_FILENO].revents)
        feed(pipes);
    for (int number = STDOUT_FILENO; number <= STDERR_FILENO; number++)
        if (watches[number].revents)
            forward(pipes, number);
    if (watches[3].revents)
        discard_leftovers(pipes);
}

static void finish_output(gb_pipes *pipes, int number)
{
    int *end = &pipes->ends[number];
    /* No further than what is there now, for a background process may write for ever. */
    int waiting = 0;
    ioctl(*end, FIONREAD, &waiting);
    for (size_t sent = 0, step = 1; step && sent <= (size_t)waiting; sent += step)
        step = forward(pipes, number);
    struct epoll_event event = {.events = EPOLLIN, .data.fd = *end};
    if (*end >= 0 && epoll_ctl(pipes->leftovers, EPOLL_CTL_ADD, *end, &event) == 0)
        *end = -1;
    gb_close(end);
}

void gb_pipes_close(gb_pipes *pipes)
{
    close_input(pipes);
    for (int number = STDOUT_FILENO; number <= STDERR_FILENO; number++)
        if (pipes->ends[number] >= 0)
            finish_output(pipes, number);
}
