/* The descriptors that one pass of a loop waits for. Each owner keeps the slot that it was given,
 * and asks for its events after the wait. Slot 0 never has any, so a new owner needs no set-up. */
#ifndef GB_BASE_WATCHES_H
#define GB_BASE_WATCHES_H

#include "base/buffer.h"

#include <poll.h>
#include <stdint.h>

typedef struct gb_watches {
    gb_buffer items; /* of struct pollfd */
    int64_t deadline;
} gb_watches;

/* Starts a pass, with nothing to wait for. */
void gb_watches_reset(gb_watches *watches);
void gb_watches_release(gb_watches *watches);

/* Returns the slot, or 0 for a negative descriptor or no events. */
size_t gb_watch(gb_watches *watches, int fd, int events);
void gb_watch_until(gb_watches *watches, int64_t deadline);

void gb_watches_wait(gb_watches *watches);
int gb_watched(const gb_watches *watches, size_t slot);

#endif
