#include "anchor/jail.h"

#include "base/error.h"
#include "base/fd.h"
#include "confine/identity.h"
#include "process/spawn.h"

#include <sched.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_FD 3
#define CONSOLE_FD 4

/* The kernel picks an abstract name, which only the anchor's network namespace can see. */
static bool connect_pair(int *listener, int *connection)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t size = sizeof address;
    *listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    *connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return bind(*listener, (struct sockaddr *)&address, sizeof address.sun_family) == 0 &&
           listen(*listener, 1) == 0 &&
           getsockname(*listener, (struct sockaddr *)&address, &size) == 0 &&
           connect(*connection, (struct sockaddr *)&address, size) == 0;
}

/* The file server holds a descriptor for each file in use, and a core would hold users' data. */
static bool set_limits(void)
{
    struct rlimit files;
    return getrlimit(RLIMIT_NOFILE, &files) == 0 &&
           setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) == 0 &&
           setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0;
}

bool gb_jail_run(const char *root, const char *id_map, char **command, gb_error *err)
{
    char **runtime = command;
    while (*runtime && strcmp(*runtime, ";") != 0)
        runtime++;
    uid_t id = strncmp(id_map, "0 ", 2) == 0 ? (uid_t)strtoul(id_map + 2, NULL, 10) : 0;
    if (!id || !*runtime)
        return GB_FAIL(err, GB_INTERNAL, "an argument is missing");
    *runtime++ = NULL;

    GB_AUTO_CLOSE int listener = -1;
    GB_AUTO_CLOSE int connection = -1;
    if (!set_limits() || !connect_pair(&listener, &connection))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot prepare the file server");
    const int fds[] = {-1, STDOUT_FILENO, STDERR_FILENO, [SOCKET_FD] = listener};
    gb_spawn server = {
        .argv = (const char *const *)command,
        .fds = fds,
        .fd_count = GB_COUNT(fds),
        .namespaces = CLONE_NEWUSER,
        .id_map = id_map,
    };
    if (!gb_child_start(&server, &(gb_child){0}, err))
        return false;
    if (dup2(connection, SOCKET_FD) < 0 || dup2(STDERR_FILENO, CONSOLE_FD) < 0 ||
        chdir(root) != 0 || chroot(".") != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot enter %s", root);
    if (!gb_become(id, id, err))
        return false;
    execv(runtime[0], runtime);
    return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start %s", runtime[0]);
}
