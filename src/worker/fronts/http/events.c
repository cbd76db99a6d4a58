#include "worker/fronts/http/events.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "worker/calls/failure.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define KEEPALIVE_MS 15000
/* What a cancelled command may still have in transit. */
#define BACKLOG_BYTES_MAX (8 * 1024 * 1024)
#define OUTPUT_EVENT_BYTES_MAX (128 * 1024) /* a piece of output, in base64 */
#define COMMENT ":\n"

struct gb_event_stream {
    gb_http_request *request;
    gb_caller caller;
    gb_event_producer *produce;
    const gb_stream_format *format;
    int64_t deadline; /* the reader's */
    pthread_t thread;
    int reading, writing;
    _Atomic bool mid_message; /* only a part of one may be in the socket */
    pthread_mutex_t mutex;    /* for the next two */
    gb_buffer deferred;
    int64_t due;
    gb_buffer own; /* the reader's: what is left of a message that it sends by itself */
    /* The producer's, until its thread has been joined. */
    bool opened;
    gb_buffer backlog;
    gb_error failure;
};

static void cut_off(gb_event_stream *stream)
{
    gb_buffer_release(&stream->backlog);
    shutdown(stream->writing, SHUT_WR);
}

static bool flush(gb_event_stream *stream)
{
    const gb_http_request *request = stream->request;
    gb_buffer *backlog = &stream->backlog;
    stream->mid_message = true;
    stream->opened = true;
    GB_CLEANUP(gb_unread_release) gb_unread unread = {0};
    bool may_stall = gb_quotas_hold_reply(request->worker->quotas, request->principal.tenant_id,
                                          backlog->length, &unread) ||
                     backlog->length <= OUTPUT_EVENT_BYTES_MAX;
    while (backlog->length) {
        ssize_t sent =
            send(stream->writing, backlog->data, backlog->length, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent >= 0) {
            gb_buffer_consume(backlog, (size_t)sent);
            continue;
        }
        struct pollfd waits[] = {{stream->writing, POLLOUT, 0},
                                 {gb_cancel_fd(stream->caller.cancel), POLLIN, 0}};
        if (errno != EAGAIN)
            return false;
        long ready =
            TEMP_FAILURE_RETRY(poll(waits, GB_COUNT(waits), may_stall ? -1 : GB_EXCESS_REPLY_MS));
        if (ready <= 0) {
            cut_off(stream);
            return false;
        }
        if (waits[1].revents)
            return backlog->length <= BACKLOG_BYTES_MAX;
    }
    stream->mid_message = false;
    if (backlog->capacity > 4 * OUTPUT_EVENT_BYTES_MAX)
        gb_buffer_release(backlog);
    return true;
}

void gb_event_stream_open(gb_event_stream *stream)
{
    gb_buffer_append(&stream->backlog, stream->format->keepalive, stream->format->keepalive_size);
    flush(stream);
}

bool gb_event_stream_write(gb_event_stream *stream, const gb_buffer *message)
{
    gb_buffer_append(&stream->backlog, message->data, message->length);
    return flush(stream);
}

void gb_event_stream_defer(gb_event_stream *stream, gb_buffer *message, int64_t due)
{
    GB_LOCKED(&stream->mutex);
    stream->deferred = *message;
    stream->due = due;
    *message = (gb_buffer){0};
}

bool gb_event_stream_withdraw(gb_event_stream *stream)
{
    GB_LOCKED(&stream->mutex);
    bool waited = stream->deferred.length;
    gb_buffer_release(&stream->deferred);
    return waited;
}

bool gb_event_stream_send(gb_event_stream *stream, const char *event, const gb_buffer *data)
{
    gb_buffer_printf(&stream->backlog, "event: %s\ndata: ", event);
    gb_buffer_append(&stream->backlog, data->data, data->length);
    gb_buffer_append_text(&stream->backlog, "\n\n");
    return flush(stream);
}

bool gb_event_stream_send_json(gb_event_stream *stream, const char *event, const json_t *data)
{
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, data);
    return gb_event_stream_send(stream, event, &text);
}

static void *run_producer(void *argument)
{
    gb_event_stream *stream = argument;
    if (!stream->produce(stream->request, &stream->caller, stream, &stream->failure) &&
        stream->opened)
        stream->format->fail(stream->request, stream, &stream->failure);
    /* What a cancelled call has left. */
    GB_CLEANUP(gb_unread_release) gb_unread unread = {0};
    if (gb_quotas_hold_reply(stream->request->worker->quotas, stream->request->principal.tenant_id,
                             stream->backlog.length, &unread))
        gb_write_all(stream->writing, stream->backlog.data, stream->backlog.length);
    shutdown(stream->writing, SHUT_WR);
    return NULL;
}

/* Between two of the producer's messages, the reader may put in one of its own. */
static void interject(gb_event_stream *stream, int64_t quiet_since)
{
    GB_LOCKED(&stream->mutex);
    if (stream->mid_message || gb_wait_fd(stream->reading, POLLIN, 0))
        return;
    if (stream->deferred.length && gb_now_ms() >= stream->due) {
        gb_buffer_append(&stream->own, stream->deferred.data, stream->deferred.length);
        gb_buffer_release(&stream->deferred);
    } else if (gb_now_ms() >= quiet_since + KEEPALIVE_MS) {
        /* This keeps proxies from closing the connection of a quiet command. */
        gb_buffer_append(&stream->own, stream->format->keepalive, stream->format->keepalive_size);
    }
}

static bool read_events(void *state, char *data, size_t capacity, size_t *got, gb_error *err)
{
    gb_event_stream *stream = state;
    int look_ms = stream->format->look_ms ? stream->format->look_ms : KEEPALIVE_MS;
    for (int64_t began = gb_now_ms(); !stream->own.length; interject(stream, began)) {
        if (gb_now_ms() >= stream->deadline) {
            stream->deadline = GB_NEVER;
            gb_cancel_fire(stream->caller.cancel);
        }
        if (gb_wait_fd(stream->reading, POLLIN, GB_MIN(stream->deadline, gb_now_ms() + look_ms)))
            break;
    }
    if (stream->own.length) {
        memcpy(data, stream->own.data, *got = GB_MIN(capacity, stream->own.length));
        gb_buffer_consume(&stream->own, *got);
        return true;
    }
    ssize_t count = recv(stream->reading, data, capacity, 0);
    if (count < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot read the call's events");
    *got = (size_t)count;
    return true;
}

static void free_stream(gb_event_stream *stream)
{
    gb_close(&stream->reading);
    gb_close(&stream->writing);
    gb_buffer_release(&stream->backlog);
    gb_buffer_release(&stream->deferred);
    gb_buffer_release(&stream->own);
    pthread_mutex_destroy(&stream->mutex);
    free(stream);
}

static void release(void *state, gb_status outcome)
{
    (void)outcome;
    gb_event_stream *stream = state;
    gb_cancel_fire(stream->caller.cancel);
    gb_close(&stream->reading);
    pthread_join(stream->thread, NULL);
    free_stream(stream);
}

bool gb_reply_messages(gb_http_request *request, const gb_stream_format *format, int64_t deadline,
                       gb_event_producer *produce, gb_error *err)
{
    gb_caller caller;
    int ends[2];
    if (!gb_http_caller(request, &caller, err))
        return false;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot start a stream");
    gb_event_stream *stream = gb_alloc(sizeof *stream);
    *stream = (gb_event_stream){
        request, caller, produce, format, deadline, .reading = ends[0], .writing = ends[1]};
    pthread_mutex_init(&stream->mutex, NULL);
    errno = pthread_create(&stream->thread, NULL, run_producer, stream);
    if (errno) {
        free_stream(stream);
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot start a thread");
    }
    char first;
    if (TEMP_FAILURE_RETRY(recv(stream->reading, &first, 1, MSG_PEEK)) == 0) {
        pthread_join(stream->thread, NULL);
        *err = stream->failure;
        free_stream(stream);
        return false;
    }
    request->state = stream;
    request->release = release;
    gb_reply_stream(request, format->type, GB_SIZE_UNKNOWN, read_events);
    gb_reply_header(request, "X-Accel-Buffering", "no");
    return true;
}

static void send_error(gb_http_request *request, gb_event_stream *stream, const gb_error *err)
{
    json_auto_t *error = gb_failure_json(err, request->details);
    gb_event_stream_send_json(stream, "error", error);
}

bool gb_reply_events(gb_http_request *request, gb_event_producer *produce, gb_error *err)
{
    static const gb_stream_format events = {GB_EVENT_STREAM, COMMENT, sizeof COMMENT - 1,
                                            .fail = send_error};
    return gb_reply_messages(request, &events, GB_NEVER, produce, err);
}
