#include "base/fd.h"

#include "base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

void gb_close(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(gb_take_fd(fd));
    errno = saved;
}

int gb_take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

bool gb_set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);
    return flags >= 0 && fcntl(fd, F_SETFL, flags | O_NONBLOCK) == 0;
}

bool gb_wait_fd(int fd, short events, int64_t deadline)
{
    struct pollfd watch = {.fd = fd, .events = events};
    int ready;
    do
        ready = poll(&watch, 1, gb_poll_timeout(deadline));
    while (ready < 0 && errno == EINTR);
    if (ready == 0)
        errno = ETIMEDOUT;
    return ready > 0;
}

static bool may_retry(int fd, short events)
{
    return errno == EINTR || (errno == EAGAIN && gb_wait_fd(fd, events, GB_NEVER));
}

bool gb_write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        const char *rest = (const char *)data + done;
        ssize_t written = send(fd, rest, size - done, MSG_NOSIGNAL);
        if (written < 0 && errno == ENOTSOCK)
            written = write(fd, rest, size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (!may_retry(fd, POLLOUT))
            return false;
    }
    return true;
}

ssize_t gb_read_full(int fd, void *data, size_t size)
{
    size_t done = 0;
    while (done < size) {
        ssize_t got = read(fd, (char *)data + done, size - done);
        if (got == 0)
            break;
        if (got > 0)
            done += (size_t)got;
        else if (!may_retry(fd, POLLIN))
            return -1;
    }
    return (ssize_t)done;
}

bool gb_read_file(int directory, const char *path, size_t limit, gb_buffer *contents)
{
    enum {
        STEP = 4096
    };
    GB_AUTO_CLOSE int fd = openat(directory, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return false;
    for (size_t total = 0;;) {
        ssize_t got = gb_read_full(fd, gb_buffer_reserve(contents, STEP), STEP);
        if (got < 0)
            return false;
        gb_buffer_commit(contents, (size_t)got);
        total += (size_t)got;
        if (total > limit) {
            errno = EFBIG;
            return false;
        }
        if (got < STEP)
            return true;
    }
}

bool gb_write_file(int directory, const char *path, const char *text, mode_t mode)
{
    int flags = O_WRONLY | O_CLOEXEC | (mode ? O_CREAT | O_TRUNC : 0);
    GB_AUTO_CLOSE int fd = openat(directory, path, flags, mode);
    return fd >= 0 && (!mode || fchmod(fd, mode) == 0) && gb_write_all(fd, text, strlen(text));
}

bool gb_make_directories(const char *path, mode_t mode)
{
    GB_AUTO_FREE char *prefix = gb_format("%s/", path);
    for (char *slash = strchr(prefix + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(prefix, mode) == 0 ? chmod(prefix, mode) != 0 : errno != EEXIST)
            return false;
        *slash = '/';
    }
    return true;
}
