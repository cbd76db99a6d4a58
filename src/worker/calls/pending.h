/* Requests in flight that a later request may cancel by name. A front chooses the names, which are
 * digests of whatever entitles a caller to cancel. Safe with threads. */
#ifndef GB_WORKER_CALLS_PENDING_H
#define GB_WORKER_CALLS_PENDING_H

#include "base/digest.h"
#include "base/strings.h"

#include <glovebox/execution.h>

typedef struct gb_pending gb_pending;

/* The front sets the first two, and the rest is zero. It is pending.c's until it has left. */
typedef struct gb_pending_request {
    char name[GB_SHA256_SIZE]; /* empty if nothing can name it */
    gb_cancel *cancel;
    bool cancelled;
    struct gb_pending_request *next;
} gb_pending_request;

/* For free(). */
gb_pending *gb_pending_new(void);

void gb_pending_enter(gb_pending *pending, gb_pending_request *request);

/* False if the request was cancelled meanwhile. */
bool gb_pending_leave(gb_pending *pending, gb_pending_request *request);

void gb_pending_list(gb_pending *pending, gb_strings *names);

/* False if this worker has no request of that name. */
bool gb_pending_cancel(gb_pending *pending, const char *name);

#endif
