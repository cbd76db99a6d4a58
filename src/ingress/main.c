/* glovebox-ingress: where browsers reach the ports that callers have opened. It trusts neither a
 * visitor nor a sandbox, and holds no secret: for each request it asks the worker for a connection
 * to whatever the host name stands for.
 *
 * It takes its port first. Before it accepts anyone it is left with no other network, and no file
 * but the socket that the worker keeps for it.
 *
 *   connections.c   who is connected, and who must make room
 *   session.c       one connection, which carries one request
 *   http.c          what is checked and changed in a request and its reply
 *   guesses.c       the limit on wrong URLs */
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "config/daemon.h"
#include "confine/isolate.h"
#include "ingress/connections.h"
#include "tls/tcp.h"

#include <netinet/tcp.h>
#include <sys/socket.h>

static bool accept_one(void *connections, int listener)
{
    return gb_connections_accept(connections, listener);
}

static bool run(gb_daemon *daemon, gb_error *err)
{
    const gb_config *config = daemon->config;
    GB_AUTO_CLOSE int listener = -1;
    GB_AUTO_CLOSE int directory = -1;
    if (!config->ingress.listen)
        return GB_FAIL(err, GB_CONFIGURATION, "the ingress needs ingress.listen");
    if (!gb_tcp_listen(config->ingress.listen, &listener, err) ||
        !gb_daemon_open_shared(daemon, GB_INGRESS_DIRECTORY, &directory, err))
        return false;
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    gb_connections *connections = gb_connections_new(config);
    /* systemd listens on a socket that is out of reach afterwards. */
    if (daemon->ready < 0)
        gb_daemon_ready(daemon);
    if (!gb_isolate(directory, config->service.worker_uid, config->service.worker_gid, err))
        return false;
    gb_log_detach();
    GB_LOG(GB_INFO, "ingress.started", GB_TEXT("version", GB_VERSION),
           GB_TEXT("address", config->ingress.listen), GB_TEXT("domain", config->ingress.domain));
    gb_daemon_ready(daemon);
    gb_daemon_accept_until_stopped(daemon, listener, accept_one, connections);
    return true;
}

int main(int argc, char **argv)
{
    gb_daemon_run_and_exit(argc, argv, run, "ingress.failed");
}
