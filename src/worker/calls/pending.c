#include "worker/calls/pending.h"

#include "base/lock.h"
#include "base/memory.h"

#include <string.h>

struct gb_pending {
    pthread_mutex_t lock;
    gb_pending_request *first;
};

gb_pending *gb_pending_new(void)
{
    gb_pending *pending = gb_alloc(sizeof *pending);
    pthread_mutex_init(&pending->lock, NULL);
    return pending;
}

void gb_pending_enter(gb_pending *pending, gb_pending_request *request)
{
    GB_LOCKED(&pending->lock);
    request->next = pending->first;
    pending->first = request;
}

bool gb_pending_leave(gb_pending *pending, gb_pending_request *request)
{
    GB_LOCKED(&pending->lock);
    gb_pending_request **link = &pending->first;
    while (*link != request)
        link = &(*link)->next;
    *link = request->next;
    return !request->cancelled;
}

void gb_pending_list(gb_pending *pending, gb_strings *names)
{
    GB_LOCKED(&pending->lock);
    for (const gb_pending_request *request = pending->first; request; request = request->next)
        if (*request->name)
            gb_strings_add(names, request->name);
}

bool gb_pending_cancel(gb_pending *pending, const char *name)
{
    bool found = false;
    GB_LOCKED(&pending->lock);
    for (gb_pending_request *request = pending->first; request; request = request->next)
        if (strcmp(request->name, name) == 0) {
            found = request->cancelled = true;
            gb_cancel_fire(request->cancel);
        }
    return found;
}
