#include "base/watches.h"

#include "base/clock.h"

void gb_watches_reset(gb_watches *watches)
{
    gb_buffer_truncate(&watches->items, 0);
    watches->deadline = GB_NEVER;
}

void gb_watches_release(gb_watches *watches)
{
    gb_buffer_release(&watches->items);
}

static size_t count(const gb_watches *watches)
{
    return watches->items.length / sizeof(struct pollfd);
}

size_t gb_watch(gb_watches *watches, int fd, int events)
{
    if (fd < 0 || !events)
        return 0;
    struct pollfd item = {.fd = fd, .events = (short)events};
    gb_buffer_append(&watches->items, &item, sizeof item);
    return count(watches);
}

void gb_watch_until(gb_watches *watches, int64_t deadline)
{
    watches->deadline = GB_MIN(watches->deadline, deadline);
}

void gb_watches_wait(gb_watches *watches)
{
    poll((struct pollfd *)watches->items.data, count(watches), gb_poll_timeout(watches->deadline));
}

int gb_watched(const gb_watches *watches, size_t slot)
{
    return slot ? ((const struct pollfd *)watches->items.data)[slot - 1].revents : 0;
}
