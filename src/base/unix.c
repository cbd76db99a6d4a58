#include "base/unix.h"

#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* Room for exactly one descriptor, without the padding that would let a second one in. */
typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
} rights;

int gb_open_parent(const char *path, const char **name)
{
    const char *slash = strrchr(path, '/');
    *name = slash ? slash + 1 : path;
    GB_AUTO_FREE char *parent = gb_copy_bytes(path, (size_t)(*name - path));
    return open(slash ? parent : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static int new_socket(int directory, const char *name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path, sizeof address->sun_path, "/proc/self/fd/%d/%s",
                          directory, name);
    if ((size_t)length >= sizeof address->sun_path) {
        errno = ENAMETOOLONG;
        return -1;
    }
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

int gb_unix_connect(int directory, const char *name)
{
    struct sockaddr_un address;
    GB_AUTO_CLOSE int fd = new_socket(directory, name, &address);
    if (fd < 0 || TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof address)) != 0)
        return -1;
    return gb_take_fd(&fd);
}

static void remove_if_stale(int directory, const char *name)
{
    struct stat status;
    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISSOCK(status.st_mode))
        return;
    GB_AUTO_CLOSE int probe = gb_unix_connect(directory, name);
    if (probe < 0 && errno == ECONNREFUSED)
        unlinkat(directory, name, 0);
}

int gb_unix_listen(int directory, const char *name, uid_t owner, gid_t group, mode_t mode)
{
    remove_if_stale(directory, name);
    struct sockaddr_un address;
    GB_AUTO_CLOSE int fd = new_socket(directory, name, &address);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) != 0 ||
        fchownat(directory, name, owner, group, AT_SYMLINK_NOFOLLOW) != 0 ||
        fchmodat(directory, name, mode, AT_SYMLINK_NOFOLLOW) != 0 || listen(fd, SOMAXCONN) != 0)
        return -1;
    return gb_take_fd(&fd);
}

bool gb_send_message(int socket, const void *data, size_t size, int fd, int flags)
{
    rights control = {0};
    struct iovec part = {(void *)data, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (fd >= 0) {
        control.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(control.space + CMSG_LEN(0), &fd, sizeof fd);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &message, flags | MSG_NOSIGNAL)) == (ssize_t)size;
}

ssize_t gb_receive_message(int socket, void *data, size_t capacity, int *fd)
{
    rights control = {0};
    struct iovec part = {data, capacity};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = fd ? &control : NULL,
                             .msg_controllen = fd ? CMSG_LEN(sizeof *fd) : 0};
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    GB_AUTO_CLOSE int received = -1;
    if (size >= 0 && control.header.cmsg_type == SCM_RIGHTS &&
        control.header.cmsg_len == CMSG_LEN(sizeof received))
        memcpy(&received, control.space + CMSG_LEN(0), sizeof received);
    if (size > 0 && (message.msg_flags & MSG_TRUNC)) {
        errno = EMSGSIZE;
        size = -1;
    }
    if (fd)
        *fd = size > 0 ? gb_take_fd(&received) : -1;
    return size;
}
