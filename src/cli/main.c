/* glovebox: the client of the HTTP API, and the launcher of the daemons. */
#include "cli/dispatch.h"

#include <fcntl.h>
#include <unistd.h>

/* Keeps a file or socket from landing on a standard descriptor that our caller left closed. The
 * stand-in is opened the wrong way round, so using it still fails. */
static bool occupy_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 &&
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) != fd)
            return false;
    return true;
}

int main(int argc, char **argv)
{
    if (argc < 1 || !occupy_standard_descriptors())
        return EXIT_FAILURE;
    return gb_dispatch(argv + 1);
}
