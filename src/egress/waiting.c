#include "egress/waiting.h"

#include "base/clock.h"

#include <errno.h>
#include <unistd.h>

bool gb_poll_unless(const gb_cancel *cancel, struct pollfd *watches, size_t count, int64_t deadline)
{
    watches[count] = (struct pollfd){.fd = gb_cancel_fd(cancel), .events = POLLIN};
    return gb_now_ms() < deadline &&
           TEMP_FAILURE_RETRY(poll(watches, count + 1, gb_poll_timeout(deadline))) > 0 &&
           !watches[count].revents;
}

bool gb_readable_unless(const gb_cancel *cancel, int fd, int64_t deadline)
{
    struct pollfd watches[2] = {{.fd = fd, .events = POLLIN}};
    return gb_poll_unless(cancel, watches, 1, deadline);
}
