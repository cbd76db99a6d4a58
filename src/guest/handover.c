#include "guest/handover.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/unix.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

bool gb_guest_await_handover(uid_t *user, int *task_counter, gb_error *err)
{
    struct sockaddr_un address = {AF_UNIX, GB_HANDOVER_SOCKET};
    GB_AUTO_CLOSE int executor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(executor, (struct sockaddr *)&address, sizeof address) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot reach the executor");
    int fds[GB_HANDOVER_COUNT];
    for (size_t i = 0; i < GB_COUNT(fds); i++)
        if (gb_receive_message(executor, user, sizeof *user, &fds[i]) != sizeof *user || fds[i] < 0)
            return GB_FAIL(err, GB_INTERNAL, "the executor gave up");
    GB_AUTO_CLOSE int channel = fds[GB_HANDOVER_CHANNEL];
    GB_AUTO_CLOSE int log = fds[GB_HANDOVER_LOG];
    *task_counter = fds[GB_HANDOVER_TASK_COUNTER];
    return (dup2(channel, STDIN_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot take the channel");
}
