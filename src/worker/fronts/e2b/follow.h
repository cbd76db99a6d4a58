/* A process's output and its end, as a stream of E2B's events. */
#ifndef GB_WORKER_FRONTS_E2B_FOLLOW_H
#define GB_WORKER_FRONTS_E2B_FOLLOW_H

#include "worker/calls/processes.h"
#include "worker/fronts/e2b/replies.h"

/* Sends all from the event `start` to the stream's end. If `link` is attached it goes on from
 * there, and otherwise from the latest output. The process outlives a client that leaves. */
bool gb_e2b_follow(gb_http_request *request, const gb_caller *caller, const char *process_id,
                   gb_process_link *link, gb_event_stream *stream, gb_error *err);

#endif
