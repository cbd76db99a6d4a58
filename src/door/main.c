/* glovebox-door: where workers on other hosts reach this host's executor. It ends their TLS, so
 * that root parses none, and relays each connection to the executor's socket without reading it.
 *
 * It starts as root, to read its key and take its port. Before it accepts anyone it is left with
 * no network but that port, and no file but the executor's socket. */
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "config/daemon.h"
#include "confine/isolate.h"
#include "door/connections.h"
#include "tls/tcp.h"
#include "wire/protocol.h"

#include <fcntl.h>

static bool isolate(const gb_service_config *service, gb_error *err)
{
    GB_AUTO_FREE char *path = gb_format("%s/" GB_EXECD_DIRECTORY, service->state_dir);
    GB_AUTO_CLOSE int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot enter %s; has glovebox-execd started?",
                             path);
    return gb_isolate(directory, service->worker_uid, service->worker_gid, err);
}

static bool accept_one(void *door, int listener)
{
    return gb_door_accept(door, listener);
}

static bool run(gb_daemon *daemon, gb_error *err)
{
    const gb_cluster_config *cluster = &daemon->config->cluster;
    const gb_tls_files files = {cluster->ca_file, cluster->cert_file, cluster->key_file};
    SSL_CTX *context;
    GB_AUTO_CLOSE int listener = -1;
    if (!cluster->listen)
        return GB_FAIL(err, GB_CONFIGURATION, "the door needs cluster.listen");
    if (!gb_tls_context(GB_TLS_EXECUTOR, &files, GB_PROTOCOL_NAME, &context, err) ||
        !gb_tcp_listen(cluster->listen, &listener, err))
        return false;
    /* systemd listens on a socket that is out of reach afterwards. */
    if (daemon->ready < 0)
        gb_daemon_ready(daemon);
    if (!isolate(&daemon->config->service, err))
        return false;
    gb_log_detach();
    GB_LOG(GB_INFO, "door.started", GB_TEXT("version", GB_VERSION),
           GB_TEXT("address", cluster->listen));
    gb_daemon_ready(daemon);
    gb_door *door = gb_door_new(context);
    gb_daemon_accept_until_stopped(daemon, listener, accept_one, door);
    gb_close(&listener);
    gb_door_stop(door);
    return true;
}

int main(int argc, char **argv)
{
    gb_daemon_run_and_exit(argc, argv, run, "door.failed");
}
