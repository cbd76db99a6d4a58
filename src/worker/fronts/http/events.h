/* A reply of server-sent events. The library pulls a body and a command pushes its output, so the
 * producer gets a thread of its own, and a socket pair between the two gives the back-pressure. */
#ifndef GB_WORKER_FRONTS_HTTP_EVENTS_H
#define GB_WORKER_FRONTS_HTTP_EVENTS_H

#include "worker/fronts/http/route.h"

#define GB_EVENT_STREAM "text/event-stream"

typedef struct gb_event_stream gb_event_stream;

/* Its failure is a plain HTTP error if it has sent nothing, and an `error` event otherwise. */
typedef bool gb_event_producer(gb_http_request *request, const gb_caller *caller,
                               gb_event_stream *stream, gb_error *err);

/* Replies with what `produce` sends, and takes the request's `state` for that. */
bool gb_reply_events(gb_http_request *request, gb_event_producer *produce, gb_error *err);

/* What a stream of other messages than server-sent events needs. */
typedef struct gb_stream_format {
    const char *type;
    const char *keepalive; /* a whole message, for a stream that has been quiet */
    size_t keepalive_size;
    /* Sends the last message of a producer that has failed after its first. */
    void (*fail)(gb_http_request *request, gb_event_stream *stream, const gb_error *err);
    int look_ms; /* how often to look for a deferred message; 0 if the producer defers none */
} gb_stream_format;

/* The same in any format. The producer's token also fires at `deadline`. */
bool gb_reply_messages(gb_http_request *request, const gb_stream_format *format, int64_t deadline,
                       gb_event_producer *produce, gb_error *err);

/* Lets the reply's headers go out ahead of the first event. */
void gb_event_stream_open(gb_event_stream *stream);

/* `data` is one line. They block while the client lags, unless the call has been cancelled, and
 * return false once the client is gone. */
bool gb_event_stream_send(gb_event_stream *stream, const char *event, const gb_buffer *data);
bool gb_event_stream_send_json(gb_event_stream *stream, const char *event, const json_t *data);

/* One whole message, as it is. */
bool gb_event_stream_write(gb_event_stream *stream, const gb_buffer *message);

/* Takes a message, which goes out soon after `due` unless it has been withdrawn. Withdraw it before
 * writing or deferring another. That gives false if it has gone out. */
void gb_event_stream_defer(gb_event_stream *stream, gb_buffer *message, int64_t due);
bool gb_event_stream_withdraw(gb_event_stream *stream);

#endif
