/* glovebox-worker serves the API, unprivileged. It holds the secrets and the database, trusts its
 * configuration and the executor, and trusts neither a caller nor anything from a sandbox.
 *
 * A front translates a protocol into operations and tool calls, which check scope, policy and
 * limits whoever asks.
 *
 *   fronts/http/    listeners, authentication and replies; routes/ has a table of routes per file
 *   fronts/mcp/     the Model Context Protocol
 *   fronts/e2b/     E2B's API, as a dialect of the HTTP server
 *   fronts/bridge/  scripts that call tools
 *   fronts/ingress/ connections from glovebox-ingress to the ports that callers have opened
 *
 *   operations/     what a caller can do to a run: start it, renew it, interrupt it and end it
 *   tools/          what a caller can do inside a run, one tool per file
 *   sweeps/         one periodic job per file
 *   collectors/     metrics that are read when they are scraped
 *
 * The core includes none of the above.
 *
 *   calls/          a call on a run: admission, audit, its sandbox, commands and cancellation
 *   egress/         consent, approvals, the record of decisions, and the outbound guard
 *   runs/           runs, their leases, sandboxes and snapshots, and the only SQL on them
 *   executors/      one roster, of this host's executor or a cluster's
 *   cluster/        the other workers, and what they share through the database
 *   common/         schemas, pages, metrics and the like, which know nothing of runs
 *
 * startup.c builds the parts, and worker.h only names them. A route, tool, sweep or collector is
 * one new file, which the build finds. No file includes itself by way of others. */
#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "config/root_files.h"
#include "worker/calls/list.h"
#include "worker/cluster/peers.h"
#include "worker/executors/roster.h"
#include "worker/fronts/e2b/dialect.h"
#include "worker/fronts/http/server.h"
#include "worker/fronts/ingress/server.h"
#include "worker/reload.h"
#include "worker/runs/keeping.h"
#include "worker/startup.h"
#include "worker/sweep.h"

#include <signal.h>
#include <unistd.h>

#define GRACE_MS 2000   /* for calls to end of themselves */
#define REPLIES_MS 5000 /* for the cancelled ones to say so */

static void stop_calls(gb_worker *worker, gb_http_server *server)
{
    worker->self.stopping = true;
    gb_http_server_wait_idle(server, gb_now_ms() + GRACE_MS);
    gb_calls_cancel_all(worker->calls, GB_KILL_SERVICE_SHUTDOWN);
    gb_http_server_wait_idle(server, gb_now_ms() + REPLIES_MS);
}

static bool serve(gb_daemon *daemon, gb_worker *worker, gb_listeners *listeners, int for_ingress,
                  gb_error *err)
{
    GB_AUTO(gb_sweepers) *sweepers = NULL;
    GB_AUTO(gb_http_server) *server = NULL;
    GB_AUTO(gb_ingress_server) *ingress = NULL;
    GB_AUTO_CLOSE int from_root = -1;
    if (!gb_root_files_listen(daemon->lock, &from_root, err) ||
        !gb_sweepers_start(worker, &sweepers, err) ||
        (for_ingress >= 0 && !gb_ingress_server_start(worker, for_ingress, &ingress, err)) ||
        !gb_http_server_start(worker, listeners, &server, err))
        return false;
    GB_LOG(GB_INFO, "worker.started", GB_TEXT("version", GB_VERSION), GB_NUMBER("uid", getuid()));
    gb_daemon_ready(daemon);
    while (gb_daemon_next_signal(daemon) == SIGHUP)
        gb_worker_reload(daemon, from_root, worker->boundary, &listeners->certificates);
    stop_calls(worker, server);
    gb_keep_save_all(worker->snapshots, worker->calls);
    return true;
}

static bool run(gb_daemon *daemon, gb_error *err)
{
    const gb_config *config = daemon->config;
    int directory = -1;
    GB_AUTO_CLOSE int for_ingress = -1;
    GB_AUTO(gb_listeners) *listeners = NULL;
    GB_AUTO(gb_worker) *worker = NULL;
    if (!gb_daemon_claim(daemon, GB_WORKER_DIRECTORY, config->service.worker_uid,
                         config->service.worker_gid, 0700, &directory, err))
        return false;
    const char *e2b = config->worker.e2b_listen;
    bool opened = gb_listeners_open(config, &listeners, err) &&
                  (!e2b || gb_listeners_add(listeners, config, e2b, &gb_e2b_dialect, err)) &&
                  gb_ingress_listen(daemon, &for_ingress, err) &&
                  gb_worker_open(config, directory, &worker, err);
    close(directory);
    if (opened)
        gb_log_detach();
    return opened && gb_peers_join(worker->peers, err) && gb_roster_refresh(worker->roster, err) &&
           serve(daemon, worker, listeners, for_ingress, err) && gb_peers_leave(worker->peers, err);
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
