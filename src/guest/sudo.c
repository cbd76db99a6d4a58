#include "guest/sudo.h"

#include "base/embed.h"
#include "base/fd.h"
#include "guest/membership.h"

#include <fcntl.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

GB_EMBED(gb_real_ids_library, REAL_IDS_LIBRARY);

static int create(const char *path)
{
    return open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0755);
}

static bool write_programs(void)
{
    GB_AUTO_CLOSE int self = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    GB_AUTO_CLOSE int program = create(GB_SUDO_PROGRAM);
    GB_AUTO_CLOSE int library = create(GB_SUDO_LIBRARY);
    ssize_t sent = 1;
    while (sent > 0)
        sent = sendfile(program, self, NULL, INT32_MAX);
    return sent == 0 && gb_write_all(library, gb_real_ids_library, gb_real_ids_library_size);
}

int gb_sudo_open(void)
{
    const struct sockaddr_un address = {AF_UNIX, GB_SUDO_SOCKET};
    GB_AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool ready = mkdir(GB_SUDO_DIRECTORY, 0755) == 0 && write_programs() &&
                 setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) == 0 &&
                 bind(fd, (const struct sockaddr *)&address, sizeof address) == 0 &&
                 chmod(GB_SUDO_SOCKET, 0666) == 0;
    return ready ? gb_take_fd(&fd) : -1;
}

/* The link leads through a directory of sudo's own, so it dangles until sudo is installed, and a
 * script that looks for sudo gets a true answer. An image's own program of that name stays. */
void gb_sudo_link(void)
{
    if (gb_make_directories("/usr/local/bin", 0755))
        (void)!symlink("/etc/sudoers.d/../.." GB_SUDO_PROGRAM, "/usr/local/bin/sudo");
}

/* Returns the descriptor that came, or -1. There is room for just one beside the credentials. */
static int receive(int socket, struct ucred *sender)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof *sender) + CMSG_LEN(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    int fd = -1;
    if (recvmsg(socket, &message, MSG_CMSG_CLOEXEC) < 0)
        return -1;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(&message); part; part = CMSG_NXTHDR(&message, part))
        if (part->cmsg_type == SCM_CREDENTIALS && part->cmsg_len == CMSG_LEN(sizeof *sender))
            memcpy(sender, CMSG_DATA(part), sizeof *sender);
        else if (part->cmsg_type == SCM_RIGHTS && part->cmsg_len == CMSG_LEN(sizeof fd))
            memcpy(&fd, CMSG_DATA(part), sizeof fd);
    return fd;
}

void gb_sudo_serve(int socket, gb_jobs *jobs)
{
    struct ucred sender = {0};
    GB_AUTO_CLOSE int caller = receive(socket, &sender);
    GB_CLEANUP(gb_launch_release)
    gb_launch runner = {.head.serial = gb_membership_of(sender.pid),
                        .head.pids_max = jobs->pids_max,
                        .directory = "/"};
    if (caller < 0 || !runner.head.serial)
        return;
    gb_strings_add(&runner.argv, GB_SUDO_PROGRAM);
    gb_strings_add(&runner.argv, GB_SUDO_RUNNER);
    gb_strings_adopt(&runner.argv, gb_format("%u", sender.uid));
    gb_strings_adopt(&runner.argv, gb_format("%u", sender.gid));
    gb_launch_process(&runner, (int[]){caller, caller, caller}, &jobs->machine);
}
