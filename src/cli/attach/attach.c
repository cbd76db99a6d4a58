#include "cli/attach/attach.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/signals.h"
#include "cli/attach/frames.h"
#include "cli/attach/terminal.h"
#include "cli/run/verdict.h"
#include "cli/runs.h"
#include "cli/upgrade.h"
#include "wire/protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct session {
    gb_job *job;
    const gb_call_settings *settings;
    const gb_terminal *terminal;
    int signals; /* those that the job has not taken */
    gb_upgraded *connection;
    gb_link *link;
    gb_attached attached;
    bool reads_stdin, was_told_to_stop, mid_line;
} session;

static void release_session(session *s)
{
    gb_upgraded_free(s->connection);
    gb_attached_release(&s->attached);
}

json_t *gb_process_arguments(const gb_call_settings *settings)
{
    json_t *arguments = json_copy(settings->arguments);
    struct winsize size = gb_terminal_measure();
    if (settings->with_terminal)
        json_object_set_new(arguments, "terminal",
                            json_pack("{s:i, s:i}", "columns", size.ws_col, "rows", size.ws_row));
    return arguments;
}

/* Also after we were stopped, when a shell has had the terminal. */
static void take_terminal(session *s)
{
    if (!s->attached.started || !s->settings->with_terminal)
        return;
    struct winsize size = gb_terminal_measure();
    gb_terminal_make_raw(s->terminal);
    gb_link_put_number(s->link, GB_WIRE_RESIZE, 0, (uint32_t)size.ws_col << 16 | size.ws_row);
}

/* A shell on a terminal ignores SIGTERM, so there it ends us, as SIGHUP does. */
static bool pass_signal(session *s, int number, gb_error *err)
{
    bool stops = number == SIGINT || number == SIGTERM || number == SIGHUP;
    if (!s->attached.started || (stops && s->was_told_to_stop) ||
        (stops && number != SIGINT && s->settings->with_terminal))
        return gb_job_abandon(s->job, number, err);
    s->was_told_to_stop |= stops;
    gb_link_put_number(s->link, GB_WIRE_SIGNAL, 0, (uint32_t)number);
    return true;
}

static bool take_signal(session *s, int number, gb_error *err)
{
    if (number == SIGTSTP) {
        gb_terminal_restore(s->terminal);
        raise(SIGSTOP);
    } else if (number == SIGCONT || number == SIGWINCH) {
        take_terminal(s);
    } else if (number) {
        return pass_signal(s, number, err);
    }
    return true;
}

static bool read_stdin(session *s, gb_error *err)
{
    ssize_t got = gb_link_put_from(s->link, GB_WIRE_DATA, 0, STDIN_FILENO,
                                   GB_MIN(s->attached.credit, (size_t)GB_CHUNK_SIZE));
    if (got > 0) {
        s->attached.credit -= (size_t)got;
    } else if (got == 0 || (errno == EIO && s->settings->with_terminal)) {
        gb_link_put(s->link, GB_WIRE_END, 0, NULL, 0);
        s->reads_stdin = false;
    } else if (errno != EAGAIN) {
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot read stdin");
    }
    return true;
}

/* The descriptor is shared, and so stays blocking. This is what it takes at once after poll(). */
static size_t room_of(int fd)
{
    struct stat status;
    int unread = 0;
    if (fstat(fd, &status) != 0)
        return PIPE_BUF;
    if (S_ISREG(status.st_mode) || (S_ISCHR(status.st_mode) && !isatty(fd)))
        return SIZE_MAX;
    bool is_empty_pipe = S_ISFIFO(status.st_mode) && ioctl(fd, FIONREAD, &unread) == 0 && !unread;
    int capacity = is_empty_pipe ? fcntl(fd, F_GETPIPE_SZ) : 0;
    return (size_t)GB_MAX(capacity, PIPE_BUF);
}

static bool write_output(session *s, gb_error *err)
{
    gb_buffer *output = &s->attached.output;
    int fd = s->attached.output_fd;
    size_t room = output->length > PIPE_BUF ? room_of(fd) : PIPE_BUF;
    ssize_t written = write(fd, output->data, GB_MIN(output->length, room));
    if (written < 0 && errno == EPIPE)
        return gb_job_abandon(s->job, SIGPIPE, err);
    if (written <= 0)
        return errno == EAGAIN || errno == EINTR ||
               GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write the command's output");
    if (fd == STDERR_FILENO || s->settings->with_terminal)
        s->mid_line = output->data[written - 1] != '\n';
    gb_buffer_consume(output, (size_t)written);
    return true;
}

static bool take_frames(session *s, gb_error *err)
{
    gb_attached *attached = &s->attached;
    gb_frame frame;
    while (!attached->output.length && !attached->result) {
        if (!gb_link_next(s->link, &frame))
            return !s->link->ended ||
                   GB_FAIL(err, GB_OUTCOME_UNKNOWN, "lost contact with the server at %s",
                           gb_client_endpoint(s->job->client)->url);
        bool was_started = attached->started;
        if (!gb_attached_take(attached, &frame, err))
            return false;
        if (was_started || !attached->started)
            continue;
        take_terminal(s);
        s->reads_stdin = s->settings->with_stdin;
        if (!s->reads_stdin && !s->settings->with_terminal)
            gb_link_put(s->link, GB_WIRE_END, 0, NULL, 0);
    }
    return true;
}

/* Input and signals go on while the output waits for its reader. */
static bool serve_once(session *s, gb_error *err)
{
    gb_link_flush(s->link);
    bool has_output = s->attached.output.length > 0;
    bool has_room = s->attached.credit > 0 && s->link->out.length == 0 && !s->link->deaf;
    struct pollfd watched[] = {
        {s->job->signals, POLLIN, 0},
        {s->signals, POLLIN, 0},
        {s->reads_stdin && has_room ? STDIN_FILENO : -1, POLLIN, 0},
        {has_output ? s->attached.output_fd : -1, POLLOUT, 0},
        gb_link_watch(s->link, !has_output),
    };
    if (!watched[4].events)
        watched[4].fd = -1;
    poll(watched, GB_COUNT(watched), -1);
    for (size_t i = 0; i < 2; i++)
        if (watched[i].revents)
            return take_signal(s, gb_signals_next(watched[i].fd), err);
    if (watched[4].revents && !has_output)
        gb_link_fill(s->link);
    return (!watched[2].revents || read_stdin(s, err)) &&
           (!watched[3].revents || write_output(s, err)) && take_frames(s, err);
}

static bool converse(session *s, gb_error *err)
{
    GB_AUTO_FREE char *target = gb_run_target(s->job->run_id, "attach");
    if (!gb_upgrade(s->job->client, target, "glovebox-process/1", &s->connection, err))
        return false;
    s->link = gb_upgraded_link(s->connection);
    gb_wire_put(
        s->link, GB_WIRE_REQUEST,
        json_pack("{s:o, s:b}", "start", gb_process_arguments(s->settings), "kill_on_detach", 1));
    while (!s->attached.result)
        if (!serve_once(s, err))
            return false;
    return true;
}

/* A refusal that comes as a frame has no header to say when to come back. */
static int64_t retry_delay(const gb_attached *attached)
{
    return attached->started ? -1 : gb_retry_delay(503, "1", attached->refusal);
}

static bool attach(const session *blank, json_t **result, gb_error *err)
{
    for (int64_t waited = 0;;) {
        GB_CLEANUP(release_session) session s = *blank;
        bool ended = converse(&s, err);
        gb_terminal_restore(s.terminal);
        if (s.mid_line && !s.job->abandoned && gb_verdict_has_words(s.attached.result))
            fputc('\n', stderr);
        *result = GB_TAKE(s.attached.result);
        if (ended || !gb_client_back_off(s.job->client, retry_delay(&s.attached), &waited, err))
            return ended;
    }
}

bool gb_attach_process(gb_job *job, const gb_call_settings *settings, json_t **result,
                       gb_error *err)
{
    bool is_raw = settings->with_stdin && settings->with_terminal;
    const int numbers[] = {SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH, SIGCONT, is_raw ? SIGTSTP : 0, 0};
    GB_AUTO_CLOSE int signals = -1;
    GB_CLEANUP(gb_terminal_close) gb_terminal terminal = {0};
    return gb_signals_take(numbers, &signals, err) &&
           (!is_raw || gb_terminal_open(&terminal, err)) &&
           attach(&(session){job, settings, &terminal, .signals = signals}, result, err);
}
