#include "guest/file_servers.h"

#include "base/clock.h"
#include "base/fd.h"
#include "confine/identity.h"
#include "guest/fs.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* For one whose client has gone to tidy up. Any process of the user's can stop it. */
#define GRACE_MS 10000

static bool become_with_roots_access(const gb_account *account)
{
    const uint32_t kept = 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {{.effective = kept, .permitted = kept}};
    return prctl(PR_SET_KEEPCAPS, 1) == 0 && gb_account_become(account) &&
           syscall(SYS_capset, &header, sets) == 0;
}

static bool become_user(const void *context, const char *user, bool privileged)
{
    const gb_jobs *jobs = context;
    GB_AUTO_ACCOUNT account = {0};
    gb_error err;
    if (!jobs->root)
        return gb_become(jobs->user, jobs->user, &err);
    return gb_jobs_find_account(jobs, user, &account) &&
           (privileged ? become_with_roots_access(&account) : gb_account_become(&account));
}

/* It closes `started` once it holds nothing of the guest's. */
static int run_server(const gb_jobs *jobs, int socket, int started)
{
    if (!gb_machine_join(&jobs->machine) || dup2(socket, STDIN_FILENO) < 0 ||
        dup2(started, STDOUT_FILENO) < 0 || close_range(STDERR_FILENO, INT_MAX, 0) != 0 ||
        close(STDOUT_FILENO) != 0 || prctl(PR_SET_NAME, "glovebox-files") != 0)
        return 1;
    gb_fs_serve(STDIN_FILENO, become_user, jobs);
    return 0;
}

/* Returns 0 or an errno. */
static int start(gb_file_servers *servers, gb_jobs *jobs, uint32_t id)
{
    int ends[2], pipe_ends[2];
    if (servers->count == GB_FS_OPERATIONS_MAX)
        return EUSERS;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) != 0)
        return errno;
    GB_AUTO_CLOSE int ours = ends[0];
    GB_AUTO_CLOSE int theirs = ends[1];
    if (pipe2(pipe_ends, O_CLOEXEC) != 0)
        return errno;
    GB_AUTO_CLOSE int started = pipe_ends[0];
    pid_t pid = fork();
    if (pid == 0)
        _exit(run_server(jobs, theirs, pipe_ends[1]));
    gb_close(&pipe_ends[1]);
    if (pid < 0)
        return errno;
    /* Until then, closing a descriptor here would not close its file. */
    gb_read_full(started, &(char){0}, 1);
    servers->items[servers->count++] = (gb_file_server){pid, gb_take_fd(&theirs), 0, GB_NEVER};
    gb_relay_add(&jobs->streams.relay, id, gb_take_fd(&ours), GB_STREAM_SOCKET, 0);
    return 0;
}

void gb_file_servers_start(gb_file_servers *servers, gb_jobs *jobs, uint32_t id)
{
    gb_link_put_number(jobs->channel, GB_CHANNEL_OPENED, id, (uint32_t)start(servers, jobs, id));
}

void gb_file_servers_reap(gb_file_servers *servers)
{
    for (uint32_t i = servers->count; i-- > 0;)
        if (waitpid(servers->items[i].pid, NULL, WNOHANG) != 0) {
            gb_close(&servers->items[i].socket);
            servers->items[i] = servers->items[--servers->count];
        }
}

void gb_file_servers_watch(gb_file_servers *servers, gb_watches *watches)
{
    for (gb_file_server *each = servers->items; each < servers->items + servers->count; each++) {
        each->slot = gb_watch(watches, each->socket, each->kill_at == GB_NEVER ? POLLRDHUP : 0);
        gb_watch_until(watches, each->kill_at);
    }
}

void gb_file_servers_serve(gb_file_servers *servers, const gb_watches *watches)
{
    for (gb_file_server *each = servers->items; each < servers->items + servers->count; each++) {
        bool overdue = gb_now_ms() >= each->kill_at;
        if (overdue)
            kill(each->pid, SIGKILL);
        if (overdue || gb_watched(watches, each->slot))
            each->kill_at = gb_now_ms() + GRACE_MS;
    }
}
