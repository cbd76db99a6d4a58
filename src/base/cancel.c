#include <glovebox/cancel.h>

#include "base/error.h"
#include "base/fd.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

/* An epoll set gives one descriptor for any number of causes. */
struct gb_cancel {
    int causes;
    int trigger;
};

static bool watch(gb_cancel *cancel, int fd, uint32_t events)
{
    struct epoll_event event = {.events = events};
    return epoll_ctl(cancel->causes, EPOLL_CTL_ADD, fd, &event) == 0;
}

bool gb_cancel_new(gb_cancel **cancel, gb_error *err)
{
    gb_cancel *made = gb_alloc(sizeof *made);
    made->causes = epoll_create1(EPOLL_CLOEXEC);
    made->trigger = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (made->causes < 0 || made->trigger < 0 || !watch(made, made->trigger, EPOLLIN)) {
        gb_error_set_errno(err, GB_EXECUTION_UNAVAILABLE, "cannot make a cancellation token");
        gb_cancel_free(made);
        return false;
    }
    *cancel = made;
    return true;
}

void gb_cancel_free(gb_cancel *cancel)
{
    if (!cancel)
        return;
    gb_close(&cancel->causes);
    gb_close(&cancel->trigger);
    free(cancel);
}

void gb_cancel_fire(gb_cancel *cancel)
{
    eventfd_write(cancel->trigger, 1);
}

bool gb_cancel_on_hangup(gb_cancel *cancel, int socket, gb_error *err)
{
    return watch(cancel, socket, EPOLLRDHUP) ||
           GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot watch the caller's connection");
}

bool gb_cancel_fired(const gb_cancel *cancel)
{
    return cancel && gb_wait_fd(cancel->causes, POLLIN, 0);
}

int gb_cancel_fd(const gb_cancel *cancel)
{
    return cancel ? cancel->causes : -1;
}
