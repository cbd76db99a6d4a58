#include "config/daemon.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/signals.h"
#include "base/unix.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define STATE_MODE 0711
#define OUT_OF_DESCRIPTORS_MS 100

static bool adopt(const char *option, const char *text, int *adopted, gb_error *err)
{
    char *end;
    long fd = strtol(text, &end, 10);
    if (*end || fd <= STDERR_FILENO || fd > INT_MAX || fcntl((int)fd, F_SETFD, FD_CLOEXEC) != 0)
        return GB_FAIL(err, GB_CONFIGURATION, "%s takes an open descriptor above 2", option);
    *adopted = (int)fd;
    return true;
}

static bool read_arguments(int argc, char **argv, gb_daemon *daemon, const char **file,
                           gb_error *err)
{
    for (int i = 1; i < argc; i += 2) {
        const char *option = i + 1 < argc ? argv[i] : "";
        bool is_ready = strcmp(option, "--ready-fd") == 0;
        if (strcmp(option, "--config") == 0)
            *file = argv[i + 1];
        else if (strcmp(option, "--set") == 0)
            gb_strings_add(&daemon->overrides, argv[i + 1]);
        else if (!is_ready && strcmp(option, "--reload-fd") != 0)
            return GB_FAIL(err, GB_CONFIGURATION,
                           "usage: %s [--config FILE] [--set KEY=VALUE]... [--ready-fd N] "
                           "[--reload-fd N]",
                           argv[0]);
        else if (!adopt(option, argv[i + 1], is_ready ? &daemon->ready : &daemon->reloads, err))
            return false;
    }
    return true;
}

static bool raise_file_limit(gb_error *err)
{
    struct rlimit files = {0};
    bool known = getrlimit(RLIMIT_NOFILE, &files) == 0;
    files.rlim_cur = files.rlim_max;
    return (known && setrlimit(RLIMIT_NOFILE, &files) == 0) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot raise the limit on open files");
}

/* A worker that was not started as root has nobody else to become. */
static void stay_unprivileged(gb_service_config *service)
{
    if (geteuid() == 0)
        return;
    service->worker_uid = geteuid();
    service->worker_gid = getegid();
}

bool gb_daemon_start(int argc, char **argv, gb_daemon *daemon, gb_error *err)
{
    static const int handled[] = {SIGTERM, SIGINT, SIGHUP, 0};
    const char *file = NULL;
    *daemon = (gb_daemon){.ready = -1, .reloads = -1, .signals = -1, .lock = -1};
    if (read_arguments(argc, argv, daemon, &file, err) &&
        gb_signals_take(handled, &daemon->signals, err) && raise_file_limit(err) &&
        gb_config_load(file, gb_strings_vector(&daemon->overrides), &daemon->config, err)) {
        stay_unprivileged(&daemon->config->service);
        return true;
    }
    gb_daemon_release(daemon);
    return false;
}

/* Whoever can write to state_dir can swap a daemon's directory for one of their own. */
static bool open_state(const char *path, int *state, gb_error *err)
{
    struct stat status;
    if (!gb_make_directories(path, STATE_MODE) ||
        (*state = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        fstat(*state, &status) != 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot use state_dir %s%s", path,
                             geteuid() == 0 ? "" : " without being root");
    const char *owner = geteuid() == 0 ? "root" : "this user";
    if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)))
        return GB_FAIL(err, GB_CONFIGURATION,
                       "state_dir %s must belong to %s, and only %s may write to it: fix that, "
                       "or name a directory that does not exist yet",
                       path, owner, owner);
    return (status.st_mode & STATE_MODE) == STATE_MODE ||
           fchmod(*state, (status.st_mode & ALLPERMS) | STATE_MODE) == 0 ||
           GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot set the mode of state_dir %s", path);
}

/* The API is the worker's, so no other daemon repeats this. */
static void warn_of_settings(const gb_config *config, const char *name)
{
    const char *warning = gb_service_warning(&config->service);
    if (warning && strcmp(name, GB_WORKER_DIRECTORY) == 0)
        GB_LOG(GB_WARNING, "auth.no_token", GB_TEXT("message", warning));
}

/* The lock is on the directory itself, so root opens no file where the worker can write. */
bool gb_daemon_claim(gb_daemon *daemon, const char *name, uid_t owner, gid_t group, mode_t mode,
                     int *directory, gb_error *err)
{
    const int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    const char *path = daemon->config->service.state_dir;
    GB_AUTO_CLOSE int state = -1;
    GB_AUTO_CLOSE int lock = -1;
    if (!open_state(path, &state, err))
        return false;
    struct stat status;
    if ((mkdirat(state, name, 0700) != 0 && errno != EEXIST) ||
        (lock = openat(state, name, flags)) < 0 || fstat(lock, &status) != 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot use %s/%s", path, name);
    if (flock(lock, LOCK_EX | LOCK_NB) != 0)
        return GB_FAIL(err, GB_CONFIGURATION,
                       "another Glovebox is already using state_dir %s: stop it, or give this one "
                       "a state_dir of its own",
                       path);
    if (status.st_uid != 0 && status.st_uid != owner)
        return GB_FAIL(err, GB_CONFIGURATION,
                       "%s/%s belongs to user %u: hand it over with `chown -R %u:%u %s/%s`", path,
                       name, status.st_uid, owner, group, path, name);
    int opened = -1;
    if (fchown(lock, owner, group) != 0 || fchmod(lock, mode) != 0 ||
        (opened = openat(lock, ".", flags)) < 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot take over %s/%s", path, name);
    daemon->lock = gb_take_fd(&lock);
    *directory = opened;
    warn_of_settings(daemon->config, name);
    return true;
}

bool gb_daemon_open_shared(const gb_daemon *daemon, const char *name, int *directory, gb_error *err)
{
    const char *path = daemon->config->service.state_dir;
    GB_AUTO_CLOSE int state = -1;
    if (!open_state(path, &state, err))
        return false;
    bool exists = mkdirat(state, name, STATE_MODE) == 0 ? fchmodat(state, name, STATE_MODE, 0) == 0
                                                        : errno == EEXIST;
    *directory = exists ? openat(state, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC) : -1;
    return *directory >= 0 || GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot use %s/%s", path, name);
}

/* For a unit of Type=notify. Its manager reports a daemon that it never hears from. */
static void notify_systemd(void)
{
    static const char message[] = "READY=1";
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!path || !GB_SET_STRING(address.sun_path, path))
        return;
    if (*path == '@')
        address.sun_path[0] = '\0';
    GB_AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd >= 0)
        sendto(fd, message, strlen(message), MSG_NOSIGNAL, (struct sockaddr *)&address,
               (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path)));
}

void gb_daemon_ready(gb_daemon *daemon)
{
    if (daemon->ready >= 0)
        gb_write_all(daemon->ready, "\n", 1);
    else
        notify_systemd();
    gb_close(&daemon->ready);
}

int gb_daemon_next_signal(const gb_daemon *daemon)
{
    gb_wait_fd(daemon->signals, POLLIN, GB_NEVER);
    int number = gb_signals_next(daemon->signals);
    return number ? number : SIGTERM;
}

void gb_daemon_accept_until_stopped(const gb_daemon *daemon, int listener,
                                    bool (*accept)(void *context, int listener), void *context)
{
    for (;;) {
        struct pollfd watches[] = {{.fd = daemon->signals, .events = POLLIN},
                                   {.fd = listener, .events = POLLIN}};
        poll(watches, GB_COUNT(watches), -1);
        if (watches[0].revents && gb_daemon_next_signal(daemon) != SIGHUP)
            return;
        if (watches[1].revents && !accept(context, listener))
            poll(watches, 1, OUT_OF_DESCRIPTORS_MS);
    }
}

int gb_daemon_take_config_file(const gb_daemon *daemon)
{
    int newest = -1, file;
    for (char word; gb_receive_message(daemon->reloads, &word, 1, &file) > 0; newest = file)
        gb_close(&newest);
    return newest;
}

void gb_daemon_release(gb_daemon *daemon)
{
    gb_config_free(GB_TAKE(daemon->config));
    gb_strings_release(&daemon->overrides);
    gb_close(&daemon->ready);
    gb_close(&daemon->reloads);
    gb_close(&daemon->signals);
    gb_close(&daemon->lock);
}

_Noreturn void gb_daemon_run_and_exit(int argc, char **argv, bool (*run)(gb_daemon *, gb_error *),
                                      const char *failed)
{
    gb_daemon daemon;
    gb_error err;
    bool served = gb_daemon_start(argc, argv, &daemon, &err) && run(&daemon, &err);
    if (!served)
        GB_LOG(GB_ERROR, failed, GB_TEXT("message", err.message));
    gb_log_flush();
    _exit(!served);
}
