#include "cli/run/call.h"

#include "base/error.h"
#include "base/text.h"
#include "cli/events.h"
#include "cli/run/feeder.h"
#include "cli/run/verdict.h"
#include "cli/runs.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define UP_TO_THE_CAP (1LL << 50) /* the server lowers it to the operator's cap */
#define PATIENCE_MS 1000          /* after Ctrl-C, with a reader that has stopped reading */

typedef struct stream {
    const char *name;
    int fd;
    gb_buffer bytes; /* decoded, and not written yet */
    bool mid_line, dropped;
} stream;

typedef struct call {
    gb_job *job;
    const gb_call_settings *settings;
    gb_events events;
    gb_feeder *feeder;
    stream streams[2];
    json_t *result;
} call;

static void release_call(call *c)
{
    gb_events_release(&c->events);
    for (size_t i = 0; i < GB_COUNT(c->streams); i++)
        gb_buffer_release(&c->streams[i].bytes);
    json_decref(c->result);
}

/* The descriptor is shared with other processes and so must stay blocking. To remain awake to
 * signals, a pipe or terminal gets only as much at a time as poll() has promised room for. */
static bool pass_on(gb_job *job, stream *to, gb_error *err)
{
    struct stat status;
    bool never_blocks = fstat(to->fd, &status) == 0 && S_ISREG(status.st_mode);
    while (to->bytes.length > 0 && !to->dropped) {
        struct pollfd watched[] = {
            {.fd = to->fd, .events = POLLOUT},
            {.fd = job->signals, .events = POLLIN},
        };
        to->dropped = poll(watched, GB_COUNT(watched), job->signal ? PATIENCE_MS : -1) == 0;
        if (watched[1].revents && !gb_job_attend(job, err))
            return false;
        if (!watched[0].revents)
            continue;
        size_t size = never_blocks ? to->bytes.length : GB_MIN(to->bytes.length, PIPE_BUF);
        ssize_t written = write(to->fd, to->bytes.data, size);
        if (written > 0) {
            to->mid_line = to->bytes.data[written - 1] != '\n';
            gb_buffer_consume(&to->bytes, (size_t)written);
        } else if (errno == EPIPE) {
            return gb_job_abandon(job, SIGPIPE, err);
        } else if (errno != EAGAIN && errno != EINTR) {
            return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write to %s", to->name);
        }
    }
    gb_buffer_truncate(&to->bytes, 0);
    return true;
}

static bool take_output(call *c, stream *to, const char *data, size_t size, gb_error *err)
{
    if (!gb_decode_base64(data, size, &to->bytes))
        return GB_FAIL(err, GB_INTERNAL, "the server sent output that is not base64");
    if (!c->settings->collect)
        return pass_on(c->job, to, err);
    return to->bytes.length <= GB_COLLECTED_BYTES_MAX ||
           GB_FAIL(err, GB_TOO_LARGE, "the server sent more output than was asked for");
}

static bool on_event(void *context, const char *name, const char *data, size_t size, gb_error *err)
{
    call *c = context;
    for (size_t i = 0; i < GB_COUNT(c->streams); i++)
        if (strcmp(name, c->streams[i].name) == 0)
            return take_output(c, &c->streams[i], data, size, err);
    bool is_error = strcmp(name, "error") == 0;
    if (!is_error && strcmp(name, "result") != 0)
        return true;
    json_decref(GB_TAKE(c->result));
    if (!gb_json_parse(data, size, &c->result, err))
        return GB_WRAP(err, "the server sent a malformed %s", name);
    return !is_error || gb_client_refusal(c->result, err);
}

static bool on_body(void *context, const void *data, size_t size, gb_error *err)
{
    return gb_events_feed(&((call *)context)->events, data, size, err);
}

static bool on_accepted(void *context, gb_error *err)
{
    call *c = context;
    c->job->stage = GB_JOB_RUNNING;
    return !c->settings->with_stdin ||
           gb_feeder_start(c->job->client, c->job->run_id, &c->feeder, err);
}

static json_t *arguments_for(const gb_call_settings *settings)
{
    json_int_t output_max = settings->collect ? GB_COLLECTED_BYTES_MAX : UP_TO_THE_CAP;
    json_t *arguments = json_copy(settings->arguments);
    json_object_set_new(arguments, "maximum_output_bytes", json_integer(output_max));
    if (settings->with_stdin)
        json_object_set_new(arguments, "stdin_stream", json_true());
    return arguments;
}

bool gb_call_command(gb_job *job, const gb_call_settings *settings, json_t **result, gb_error *err)
{
    GB_CLEANUP(release_call)
    call c = {job, settings,
              .streams = {{"stdout", .fd = STDOUT_FILENO}, {"stderr", .fd = STDERR_FILENO}}};
    c.events = (gb_events){on_event, .context = &c};
    GB_AUTO_FREE char *target = gb_run_target(job->run_id, "tools/sandbox.run_command");
    json_auto_t *arguments = arguments_for(settings);
    const gb_request request = {
        .method = "POST",
        .target = target,
        .accept = "text/event-stream",
        .context = &c,
        .json = arguments,
        .on_accepted = on_accepted,
        .consume = on_body,
    };
    bool answered = gb_client_send(job->client, &request, NULL, err);
    job->stage = GB_JOB_COPYING;
    bool fed = gb_feeder_stop(c.feeder, answered ? err : &(gb_error){0});
    if (c.streams[1].mid_line && !c.streams[1].dropped && !job->abandoned &&
        gb_verdict_has_words(c.result))
        fputc('\n', stderr);
    if (!answered || !fed)
        return false;
    if (!c.result)
        return GB_FAIL(err, GB_OUTCOME_UNKNOWN, "the server ended the call without a result");
    for (size_t i = 0; settings->collect && i < GB_COUNT(c.streams); i++)
        json_object_set_new(c.result, c.streams[i].name,
                            gb_json_text(c.streams[i].bytes.data, c.streams[i].bytes.length));
    *result = GB_TAKE(c.result);
    return true;
}
