#include "keeper/executor.h"

#include "base/unix.h"

#include <stdio.h>
#include <unistd.h>

void gb_ask_executor(gb_monitor_request request, int *fd)
{
    if (!gb_send_message(GB_KEEPER_REQUESTS_FD, &request, sizeof request, -1, 0) ||
        gb_receive_message(GB_KEEPER_REQUESTS_FD, &request, sizeof request, fd) != sizeof request)
        _exit(1);
}

void gb_tell_executor(const char *subject, const char *text)
{
    dprintf(STDERR_FILENO, "%s: %s\n", subject, text);
}
