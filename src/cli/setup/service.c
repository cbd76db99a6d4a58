#include "cli/setup/service.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "cli/client.h"
#include "cli/private_server.h"
#include "cli/setup/files.h"
#include "config/config.h"
#include "process/spawn.h"
#include "process/tool.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <unistd.h>

#define RUN_DIRECTORY "/run/glovebox"
#define LOCK_FILE RUN_DIRECTORY "/setup.lock"
#define STATE_FILE RUN_DIRECTORY "/setup.state"
#define PID_FILE RUN_DIRECTORY "/serve.pid" /* locked for as long as that process lives */
#define LOG_FILE "/var/log/glovebox.log"
#define UNIT "glovebox.service"
#define EXECUTOR_UNIT "glovebox-executor.service"
#define WORKER_UNIT "glovebox-worker.service"
#define INGRESS_UNIT "glovebox-ingress.service"
#define UNIT_FILE "/etc/systemd/system/" UNIT
#define PATIENCE_MS 120000
#define READY_STEP_MS 50

/* For a host that lacks the packaged units. */
static const char unit_format[] =
    "[Unit]\n"
    "Description=Glovebox sandboxes\n"
    "Wants=modprobe@loop.service modprobe@erofs.service\n"
    "After=network.target modprobe@loop.service modprobe@erofs.service\n"
    "\n"
    "[Service]\n"
    "Type=exec\n"
    "ExecStart=%s serve\n"
    "ExecReload=%s config check\n"
    "ExecReload=/bin/sh -c 'kill -HUP $MAINPID'\n"
    "Restart=on-failure\n"
    "RestartSec=2\n"
    "KillMode=mixed\n"
    "OOMPolicy=continue\n"
    "TasksMax=infinity\n"
    "\n"
    "[Install]\n"
    "WantedBy=multi-user.target\n";

static bool has_systemd(void)
{
    return access("/run/systemd/system", F_OK) == 0;
}

/* `unit` may be NULL. */
static bool systemctl(const char *verb, const char *unit, gb_error *err)
{
    const char *const argv[] = {"systemctl", "--quiet", verb, unit, NULL};
    return gb_host_tool_run(&(gb_host_tool){.argv = argv}, err);
}

/* Of the detached server, or 0 if none runs. */
static pid_t detached_pid(void)
{
    GB_AUTO_CLOSE int file = open(PID_FILE, O_RDONLY | O_CLOEXEC);
    char text[16] = {0};
    if (file < 0 || flock(file, LOCK_SH | LOCK_NB) == 0 || read(file, text, sizeof text - 1) <= 0)
        return 0;
    return (pid_t)strtol(text, NULL, 10);
}

/* A unit in /etc takes the place of the packaged one, which stands for a unit for each daemon. */
static bool uses_packaged_units(void)
{
    return has_systemd() && gb_packaged_directory() && access(UNIT_FILE, F_OK) != 0;
}

static bool is_running(void)
{
    const char *unit = uses_packaged_units() ? WORKER_UNIT : UNIT;
    return has_systemd() ? systemctl("is-active", unit, &(gb_error){0}) : detached_pid() > 0;
}

bool gb_service_claim(int *lock, gb_error *err)
{
    if (!gb_make_directories(RUN_DIRECTORY, 0755) ||
        (*lock = open(LOCK_FILE, O_RDONLY | O_CREAT | O_CLOEXEC, 0600)) < 0 ||
        flock(*lock, LOCK_EX) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot lock " LOCK_FILE);
    return !gb_default_server_exists() || is_running() ||
           GB_FAIL(err, GB_CONFIGURATION,
                   "a server that setup did not start listens on " GB_DEFAULT_LISTEN
                   ": stop it, and run this again");
}

static bool stop_detached(gb_error *err)
{
    pid_t pid = detached_pid();
    GB_AUTO_CLOSE int process = pid > 0 ? pidfd_open(pid, 0) : -1;
    /* Asked again, since the number could have passed to another process before it was opened. */
    if (process < 0 || detached_pid() != pid)
        return true;
    pidfd_send_signal(process, SIGTERM, NULL, 0);
    return gb_wait_fd(process, POLLIN, gb_now_ms() + PATIENCE_MS) ||
           GB_FAIL(err, GB_INTERNAL, "the server, process %d, does not stop: see " LOG_FILE, pid);
}

static bool start_detached(gb_error *err)
{
    GB_AUTO_CLOSE int log = open(LOG_FILE, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (log < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write " LOG_FILE);
    /* A new file, since a reader could keep an old one locked. */
    unlink(PID_FILE);
    GB_AUTO_CLOSE int file = open(PID_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 || flock(file, LOCK_EX) != 0 || fchmod(file, 0644) != 0 || chdir("/") != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write " PID_FILE);
    const int fds[] = {-1, log, log, file};
    const gb_spawn spawn = {(const char *const[]){gb_installed_program(), "serve", NULL},
                            .fds = fds, .fd_count = GB_COUNT(fds), .new_session = true};
    gb_child child = {0};
    if (!gb_child_start(&spawn, &child, err))
        return false;
    bool noted = dprintf(file, "%d\n", child.pid) > 0 ||
                 GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write " PID_FILE);
    if (!noted)
        gb_child_kill(&child, GB_NEVER);
    gb_close(&child.fd);
    return noted;
}

/* An earlier setup's unit would hide the packaged ones. */
static bool withdraw_own_unit(gb_error *err)
{
    if (access(UNIT_FILE, F_OK) != 0)
        return true;
    fputs("Replacing " UNIT_FILE " with the packaged units.\n", stderr);
    return systemctl("stop", UNIT, err) && systemctl("disable", UNIT, err) &&
           (unlink(UNIT_FILE) == 0 || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot remove " UNIT_FILE));
}

static bool enable_unit(gb_error *err)
{
    GB_AUTO_FREE char *text =
        gb_format(unit_format, gb_installed_program(), gb_installed_program());
    if (gb_is_operators_file(UNIT_FILE))
        fputs("Keeping your own " UNIT_FILE ".\n", stderr);
    else if (gb_packaged_directory() ? !withdraw_own_unit(err)
                                     : !gb_write_setup_file(UNIT_FILE, text, err))
        return false;
    return systemctl("daemon-reload", NULL, err) && systemctl("enable", UNIT, err);
}

static const char *log_place(void)
{
    if (uses_packaged_units())
        return "`sudo journalctl -u 'glovebox*'`";
    return has_systemd() ? "`sudo journalctl -u glovebox`" : LOG_FILE;
}

static bool restart(gb_error *err)
{
    unlink(STATE_FILE);
    if (!has_systemd())
        return stop_detached(err) && start_detached(err);
    return systemctl("restart", UNIT, err) ||
           GB_WRAP(err, "the server did not start, and %s says why", log_place());
}

static bool is_current(const char *state)
{
    GB_AUTO_BUFFER earlier = {0};
    return gb_read_file(AT_FDCWD, STATE_FILE, strlen(state), &earlier) && earlier.length &&
           strcmp(earlier.data, state) == 0 && is_running() &&
           (!uses_packaged_units() || systemctl("is-active", EXECUTOR_UNIT, &(gb_error){0}));
}

static bool await_ready(gb_error *err)
{
    GB_AUTO(gb_client) *client = NULL;
    if (!gb_client_open(GB_DEFAULT_LISTEN, NULL, NULL, &client, err))
        return false;
    int64_t deadline = gb_now_ms() + PATIENCE_MS;
    while (!gb_client_get(client, "/readyz", NULL, err)) {
        if (!is_running() || gb_now_ms() > deadline)
            return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                           "the server did not become ready: %s says why, and \"glovebox doctor\" "
                           "checks this host",
                           log_place());
        poll(NULL, 0, READY_STEP_MS);
    }
    return true;
}

bool gb_service_ensure(const char *state, bool with_ingress, gb_error *err)
{
    if (has_systemd() && !enable_unit(err))
        return false;
    if (with_ingress && uses_packaged_units() && !systemctl("enable", INGRESS_UNIT, err))
        return false;
    bool current = is_current(state);
    if ((!current && !restart(err)) || !await_ready(err))
        return false;
    return current || gb_write_file(AT_FDCWD, STATE_FILE, state, 0600) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write " STATE_FILE);
}

void gb_service_explain(void)
{
    fputs(has_systemd() ? "It starts again at each boot. To stop it for good:\n"
                          "    sudo systemctl disable --now glovebox\n"
                        : "This host does not run systemd, so it will not survive a reboot: run "
                          "setup again then. To stop it:\n"
                          "    sudo kill $(cat " PID_FILE ")\n",
          stderr);
    fprintf(stderr, "Its log is in %s.\n", log_place());
}
