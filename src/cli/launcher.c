#include "cli/launcher.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/unix.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#define START_MS 300000 /* an executor may have much to clear up after its predecessor */
#define IMPATIENT_START_MS 5000
#define STOP_MS 50000

const char *gb_role_program(gb_role role)
{
    static const char *const programs[] = {"glovebox-execd", "glovebox-door", "glovebox-ingress",
                                           "glovebox-worker"};
    return programs[role];
}

/* Only the worker may hold a secret, so the others inherit only what a sanitized build needs. */
static void executor_environment(gb_strings *environment)
{
    static const char *const names[] = {"ASAN_OPTIONS", "UBSAN_OPTIONS"};
    for (size_t i = 0; i < GB_COUNT(names); i++) {
        const char *value = getenv(names[i]);
        if (value)
            gb_strings_adopt(environment, gb_format("%s=%s", names[i], value));
    }
}

static bool spawn_daemon(gb_launcher *launcher, gb_role role, int ready, int lifeline, int reloads,
                         gb_error *err)
{
    GB_AUTO_STRINGS argv = {0};
    gb_strings_adopt(&argv, gb_sibling_program(gb_role_program(role)));
    if (launcher->config_file) {
        gb_strings_add(&argv, "--config");
        gb_strings_add(&argv, launcher->config_file);
    }
    for (const char *const *setting = launcher->overrides; setting && *setting; setting++) {
        gb_strings_add(&argv, "--set");
        gb_strings_add(&argv, *setting);
    }
    gb_strings_add(&argv, "--ready-fd");
    gb_strings_add(&argv, "3");
    if (reloads >= 0) {
        gb_strings_add(&argv, "--reload-fd");
        gb_strings_add(&argv, "5");
    }

    GB_AUTO_STRINGS bare = {0};
    executor_environment(&bare);
    const int fds[] = {-1, launcher->log, launcher->log, ready, lifeline, reloads};
    const gb_spawn spawn = {
        .argv = gb_strings_vector(&argv),
        .environment =
            role == GB_ROLE_WORKER ? (const char *const *)environ : gb_strings_vector(&bare),
        .fds = fds,
        .fd_count = GB_COUNT(fds),
        .new_session = true,
        .parent_death_signal = SIGTERM,
    };
    return gb_child_start(&spawn, &launcher->children[role], err);
}

static void replace_end(int *end, int fd)
{
    if (*end > 0)
        close(*end);
    *end = fd;
}

static bool open_reloads(gb_launcher *launcher, int *theirs)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    *theirs = ends[0];
    replace_end(&launcher->reloads, ends[1]);
    return true;
}

/* The kernel forgets the parent-death signal of a process that changes its ids, even for a moment.
 * So each daemon also holds one end of a pipe, which is set to raise SIGTERM when ours closes. */
static bool spawn_tied(gb_launcher *launcher, gb_role role, int ready, gb_error *err)
{
    GB_AUTO_CLOSE int reloads = -1;
    int ends[2];
    if ((role == GB_ROLE_WORKER && !open_reloads(launcher, &reloads)) ||
        pipe2(ends, O_CLOEXEC) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start %s", gb_role_program(role));
    GB_AUTO_CLOSE int theirs = ends[0];
    replace_end(&launcher->lifelines[role], ends[1]);
    if (!spawn_daemon(launcher, role, ready, theirs, reloads, err))
        return false;
    gb_child *child = &launcher->children[role];
    if (fcntl(theirs, F_SETSIG, SIGTERM) == 0 && fcntl(theirs, F_SETOWN, child->pid) == 0 &&
        fcntl(theirs, F_SETFL, O_ASYNC) == 0)
        return true;
    gb_error_set_errno(err, GB_INTERNAL, "cannot tie %s to this process", gb_role_program(role));
    gb_child_kill(child, GB_NEVER);
    return false;
}

/* A daemon writes to `ready` once it serves. A request to stop still gives it a moment, because
 * one that has started stops cleanly. */
static bool await_ready(int ready, const gb_child *child, int impatience)
{
    struct pollfd watched[] = {
        {.fd = ready, .events = POLLIN},
        {.fd = child->fd, .events = POLLIN},
        {.fd = impatience, .events = POLLIN},
    };
    if (TEMP_FAILURE_RETRY(poll(watched, GB_COUNT(watched), START_MS)) > 0 && watched[2].revents)
        TEMP_FAILURE_RETRY(poll(watched, 2, IMPATIENT_START_MS));
    char word;
    return watched[0].revents && read(ready, &word, 1) == 1;
}

bool gb_launcher_start_one(gb_launcher *launcher, gb_role role, gb_error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start %s", gb_role_program(role));
    GB_AUTO_CLOSE int ready = ends[0];
    bool spawned = spawn_tied(launcher, role, ends[1], err);
    gb_close(&ends[1]);
    gb_child *child = &launcher->children[role];
    if (!spawned || await_ready(ready, child, launcher->impatience))
        return spawned;

    int status;
    if (gb_child_wait(child, gb_now_ms() + IMPATIENT_START_MS, &status))
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "%s did not start (exit status %d): see its message above",
                       gb_role_program(role), status);
    gb_child_kill(child, GB_NEVER);
    return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "%s hung while starting, and was killed",
                   gb_role_program(role));
}

bool gb_launcher_start_these(gb_launcher *launcher, const bool wanted[GB_ROLES], gb_error *err)
{
    for (gb_role role = 0; role < GB_ROLES; role++)
        if (wanted[role] && !gb_launcher_start_one(launcher, role, err)) {
            gb_launcher_stop(launcher, &(gb_error){0});
            return false;
        }
    return true;
}

bool gb_needs_local_executor(const gb_config *config)
{
    return config->sandbox.mechanism != GB_MECHANISM_FAKE && !config->cluster.has_executors;
}

bool gb_launcher_start(gb_launcher *launcher, const gb_config *config, gb_error *err)
{
    const bool wanted[GB_ROLES] = {
        [GB_ROLE_EXECUTOR] = gb_needs_local_executor(config), [GB_ROLE_WORKER] = true};
    return gb_launcher_start_these(launcher, wanted, err);
}

/* The worker has given up root, so the file is opened for it. Each daemon reports its own failure.
 */
void gb_launcher_reload(gb_launcher *launcher)
{
    const char *path = launcher->config_file ? launcher->config_file : GB_DEFAULT_CONFIG;
    GB_AUTO_CLOSE int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file >= 0 && launcher->reloads > 0)
        gb_send_message(launcher->reloads, "\n", 1, file, MSG_NOSIGNAL);
    for (gb_role role = 0; role < GB_ROLES; role++)
        gb_child_signal(&launcher->children[role], SIGHUP);
}

static bool await_exit(gb_child *child, const char *program, int64_t deadline, gb_error *err)
{
    int status = 0;
    if (child->pid > 0 && !gb_child_wait(child, deadline, &status)) {
        gb_child_kill(child, GB_NEVER);
        return GB_FAIL(err, GB_INTERNAL, "%s did not stop within %d s, and was killed", program,
                       STOP_MS / 1000);
    }
    return status == 0 || GB_FAIL(err, GB_INTERNAL, "%s exited with status %d", program, status);
}

/* The worker goes first, since it needs the executor to store what runs keep. */
bool gb_launcher_stop(gb_launcher *launcher, gb_error *err)
{
    for (gb_role role = 0; role < GB_ROLES; role++)
        gb_child_signal(&launcher->children[role], SIGCONT);
    gb_child *worker = &launcher->children[GB_ROLE_WORKER];
    gb_child_signal(worker, SIGTERM);
    bool clean = await_exit(worker, gb_role_program(GB_ROLE_WORKER), gb_now_ms() + STOP_MS, err);
    for (gb_role role = 0; role < GB_ROLE_WORKER; role++)
        gb_child_signal(&launcher->children[role], SIGTERM);
    int64_t deadline = gb_now_ms() + STOP_MS;
    for (gb_role role = 0; role < GB_ROLES; role++) {
        if (role != GB_ROLE_WORKER &&
            !await_exit(&launcher->children[role], gb_role_program(role), deadline, err))
            clean = false;
        replace_end(&launcher->lifelines[role], 0);
    }
    replace_end(&launcher->reloads, 0);
    return clean;
}
