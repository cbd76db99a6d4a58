#include "base/signals.h"

#include "base/error.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

bool gb_signals_take(const int *numbers, int *fd, gb_error *err)
{
    sigset_t set;
    sigemptyset(&set);
    for (; *numbers; numbers++)
        sigaddset(&set, *numbers);
    *fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (*fd < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot watch for signals");
    sigprocmask(SIG_BLOCK, &set, NULL);
    signal(SIGPIPE, SIG_IGN);
    return true;
}

int gb_signals_next(int fd)
{
    struct signalfd_siginfo info;
    return read(fd, &info, sizeof info) == sizeof info ? (int)info.ssi_signo : 0;
}
