#include "base/clock.h"
#include "base/log.h"
#include "config/daemon.h"
#include "worker/calls.h"
#include "worker/cluster/peers.h"
#include "worker/cluster/roster.h"
#include "worker/egress/boundary.h"
#include "worker/http/server.h"
#include "worker/leases.h"
#include "worker/sweep.h"

#include <signal.h>
#include <unistd.h>

#define GRACE_MS 2000   /* for calls to end of themselves */
#define REPLIES_MS 5000 /* for the cancelled ones to say so */

static void stop_calls(gb_worker *worker, gb_http_server *server)
{
    worker->stopping = true;
    gb_http_server_wait_idle(server, gb_now_ms() + GRACE_MS);
    gb_calls_cancel_all(worker->calls, GB_KILL_SERVICE_SHUTDOWN);
    gb_http_server_wait_idle(server, gb_now_ms() + REPLIES_MS);
}

static bool serve(gb_daemon *daemon, gb_worker *worker, const gb_listeners *listeners,
                  gb_error *err)
{
    GB_AUTO(gb_sweepers) *sweepers = NULL;
    GB_AUTO(gb_http_server) *server = NULL;
    if (!gb_sweepers_start(worker, &sweepers, err) ||
        !gb_http_server_start(worker, listeners, &server, err))
        return false;
    GB_LOG(GB_INFO, "worker.started", GB_TEXT("version", GB_VERSION), GB_NUMBER("uid", getuid()));
    gb_daemon_ready(daemon);
    while (gb_daemon_next_signal(daemon) == SIGHUP)
        gb_boundary_reload(worker->boundary, gb_daemon_take_config_file(daemon),
                           gb_strings_vector(&daemon->overrides));
    stop_calls(worker, server);
    return true;
}

static bool arrive(gb_worker *worker, gb_error *err)
{
    if (worker->roster)
        return gb_peers_beat(worker, err) && gb_roster_refresh(worker->roster, err);
    /* Leases found at the start are those of a predecessor that did not stop cleanly. */
    return gb_leases_lapse_worker(worker, worker->id, err);
}

static bool depart(gb_worker *worker, gb_error *err)
{
    return worker->roster ? gb_peers_leave(worker, err)
                          : gb_leases_lapse_worker(worker, worker->id, err);
}

static bool run(gb_daemon *daemon, gb_error *err)
{
    const gb_config *config = daemon->config;
    int directory = -1;
    GB_AUTO(gb_listeners) *listeners = NULL;
    GB_AUTO(gb_worker) *worker = NULL;
    if (!gb_daemon_claim(daemon, GB_WORKER_DIRECTORY, config->service.worker_uid,
                         config->service.worker_gid, 0700, &directory, err))
        return false;
    bool opened = gb_listeners_open(config, &listeners, err) &&
                  gb_worker_open(config, directory, &worker, err);
    close(directory);
    return opened && arrive(worker, err) && serve(daemon, worker, listeners, err) &&
           depart(worker, err);
}

int main(int argc, char **argv)
{
    gb_daemon daemon;
    gb_error err;
    bool started = gb_daemon_start(argc, argv, &daemon, &err);
    bool served = started && run(&daemon, &err);
    if (started)
        gb_daemon_release(&daemon);
    if (served)
        GB_LOG(GB_INFO, "worker.stopped");
    else
        GB_LOG(GB_ERROR, "worker.failed", GB_TEXT("message", err.message));
    return served ? EXIT_SUCCESS : EXIT_FAILURE;
}
