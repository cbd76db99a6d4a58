/* Reads server-sent events from bytes that arrive in pieces of any size. It takes what the worker
 * sends, one line of data an event, and skips comments and unknown fields. */
#ifndef GB_CLI_EVENTS_H
#define GB_CLI_EVENTS_H

#include "base/buffer.h"

#include <glovebox/error.h>

#define GB_EVENT_BYTES_MAX (64 << 20)

typedef struct gb_events {
    bool (*on_event)(void *context, const char *name, const char *data, size_t size, gb_error *err);
    void *context;
    gb_buffer line;
    char name[32];
} gb_events;

bool gb_events_feed(gb_events *events, const char *data, size_t size, gb_error *err);
void gb_events_release(gb_events *events);

#endif
