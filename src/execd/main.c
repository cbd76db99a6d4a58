/* glovebox-execd: the only program that stays root.
 *
 *   requests.c                                 who may ask for what
 *   provision.c, shares.c, headroom.c          who gets a sandbox
 *   pool.c, refill.c                           the sandboxes that wait for a run
 *   fleet.c, table.c, pressure.c               whose it is, and for how long
 *   lifecycle.c, boots.c                       its thread, and its turn to boot
 *   sandbox.c                                  what its keeper may ask for
 *   disk.c, template.c, cgroup/, identity.c    what it holds
 *   mechanisms/, anchor.c                      how its guest boots, and how it is killed
 *
 * It checks every spec against its own configuration, holds no secret, and reads nothing that a
 * sandbox wrote: that is left to each sandbox's keeper. */
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/unix.h"
#include "config/daemon.h"
#include "config/tenant.h"
#include "execd/requests.h"
#include "execd/startup.h"
#include "execd/trial.h"

#include <grp.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define OUT_OF_DESCRIPTORS_MS 100

static void reload_egress(const gb_daemon *daemon, gb_host *host, gb_fleet *fleet)
{
    GB_AUTO(gb_config) *config = NULL;
    gb_error err;
    if (!gb_config_load(daemon->config->file, gb_strings_vector(&daemon->overrides), &config,
                        &err) ||
        !gb_host_set_uplink(host, &config->uplink, &err)) {
        GB_LOG(GB_ERROR, "config.not_reloaded", GB_TEXT("message", err.message));
        return;
    }
    gb_fleet_set_egress(fleet, &config->egress.policy);
    gb_fleet_allow_root(fleet, gb_config_allows_root(config));
    GB_LOG(GB_INFO, "config.reloaded", GB_TEXT("file", config->file));
}

static void accept_until_stopped(const gb_daemon *daemon, gb_host *host, int listener,
                                 gb_server *server)
{
    for (;;) {
        struct pollfd watches[] = {{.fd = daemon->signals, .events = POLLIN},
                                   {.fd = listener, .events = POLLIN}};
        poll(watches, GB_COUNT(watches), -1);
        if (watches[0].revents) {
            if (gb_daemon_next_signal(daemon) != SIGHUP)
                return;
            reload_egress(daemon, host, server->fleet);
        }
        int connection = watches[1].revents ? accept4(listener, NULL, NULL, SOCK_CLOEXEC) : -2;
        if (connection >= 0)
            gb_server_take(server, connection);
        else if (connection == -1)
            poll(watches, 1, OUT_OF_DESCRIPTORS_MS);
    }
}

static bool serve(gb_daemon *daemon, gb_host *host, gb_error *err)
{
    const gb_config *config = daemon->config;
    gb_server server = {.images = host->images,
                        .worker = config->service.worker_uid,
                        .vouch_ms = (int64_t)config->sandbox.reaper_interval_seconds * 1000 / 4,
                        .mutex = PTHREAD_MUTEX_INITIALIZER,
                        .idle = PTHREAD_COND_INITIALIZER};
    GB_AUTO_CLOSE int listener =
        gb_unix_listen(host->state, GB_EXECD_SOCKET, server.worker, 0, 0600);
    if (listener < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot listen in state_dir");
    gb_log_detach();
    if (!gb_fleet_open(host, &config->egress.policy, &server.fleet, err))
        return false;
    gb_fleet_allow_root(server.fleet, gb_config_allows_root(config));
    GB_LOG(GB_INFO, "executor.started", GB_TEXT("version", GB_VERSION),
           GB_TEXT("mechanism", gb_mechanism_names[config->sandbox.mechanism]));
    gb_daemon_ready(daemon);
    accept_until_stopped(daemon, host, listener, &server);

    unlinkat(host->state, GB_EXECD_SOCKET, 0);
    gb_close(&listener);
    if (!gb_fleet_stop(server.fleet)) {
        /* Its thread still uses the host, so nothing can be freed. */
        GB_LOG(GB_ALERT, "executor.failed",
               GB_TEXT("message", "a sandbox could not be destroyed; the next start tries again"));
        gb_log_flush();
        _exit(1);
    }
    gb_server_await_idle(&server);
    gb_fleet_free(server.fleet);
    return true;
}

static bool run(gb_daemon *daemon, gb_error *err)
{
    int state;
    umask(022);
    if (!gb_daemon_claim(daemon, GB_EXECD_DIRECTORY, 0, 0, 0711, &state, err))
        return false;
    /* runsc hands them on to a sandbox's kernel and gofer, and under sudo they include root's. */
    if (setgroups(0, NULL) != 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot leave its supplementary groups");
    GB_CLEANUP(gb_host_close) gb_host host;
    const gb_config *config = daemon->config;
    return gb_host_open(&config->sandbox, state, &host, err) &&
           (!config->sandbox.trial_boot ||
            gb_trial_boot(&host, gb_config_allows_root(config), err)) &&
           gb_host_set_uplink(&host, &config->uplink, err) && serve(daemon, &host, err);
}

int main(int argc, char **argv)
{
    gb_daemon daemon;
    gb_error err;
    bool started = gb_daemon_start(argc, argv, &daemon, &err);
    bool served = started && run(&daemon, &err);
    if (!served)
        GB_LOG(GB_ERROR, "executor.failed", GB_TEXT("message", err.message));
    if (started)
        gb_daemon_release(&daemon);
    return served ? 0 : 1;
}
