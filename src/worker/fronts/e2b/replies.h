/* Errors and streams, in the forms that E2B's clients expect. Those retry whatever is not marked,
 * so only a failure that promises that nothing has happened is left unmarked. */
#ifndef GB_WORKER_FRONTS_E2B_REPLIES_H
#define GB_WORKER_FRONTS_E2B_REPLIES_H

#include "worker/fronts/e2b/access.h"
#include "worker/fronts/http/events.h"

/* The `reply_type` of a route that is a method of Connect, with one message or a stream of them. */
#define GB_E2B_UNARY "application/json"
#define GB_E2B_STREAM "application/connect+json"

/* Members of the rows of such methods. */
#define GB_E2B_METHOD(service, method)                                                             \
    "POST", "/" service "/" #method, "e2b" #method, .credential = GB_E2B_ENVD
#define GB_E2B_ONE(fields) .reply_type = GB_E2B_UNARY, .body = (fields)
#define GB_E2B_MANY(fields) .reply_type = GB_E2B_STREAM, .parses_body = true, .body = (fields)

unsigned gb_e2b_reply_failure(gb_http_request *request, const gb_error *err);

/* Gives a failure a code of Connect's that its class would not. Always false. */
bool gb_e2b_fail_as(gb_http_request *request, const char *code);

/* For a failure after something has been done: keeps the client from retrying. Always false. */
bool gb_e2b_fail_after_acting(gb_error *err);

/* A 204. */
bool gb_e2b_reply_empty(gb_http_request *request);

/* Validates one message of a method against `fields`, and drops what those do not name. */
bool gb_e2b_read_message(gb_http_request *request, const gb_field *fields, const char *text,
                         size_t size, json_t **message, gb_error *err);

/* Reads the request's one message into its `body`, and replies with what `produce` sends. */
bool gb_e2b_reply_stream(gb_http_request *request, gb_event_producer *produce, gb_error *err);

/* The first takes the message. Both are false once the client is gone. */
bool gb_e2b_send(gb_event_stream *stream, json_t *message);
bool gb_e2b_send_end(gb_event_stream *stream);

/* A whole stream of one empty message. */
bool gb_e2b_reply_empty_stream(gb_http_request *request);

/* What a client is told of a failure, for free(). */
char *gb_e2b_failure_message(const gb_http_request *request, const gb_error *err);

/* Why a result's command was killed, for free(); NULL if it was not. */
char *gb_e2b_describe_kill(const json_t *result);

/* What a result says of lost work and of refused connections, as lines for free(). */
char *gb_e2b_describe_events(const json_t *result, bool with_refusals);

#endif
