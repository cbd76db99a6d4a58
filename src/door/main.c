/* glovebox-door: where workers on other hosts reach this host's executor. It ends their TLS, so
 * that root parses none, and relays each connection to the executor's socket without reading it.
 *
 * It starts as root, to read its key and take its port. Before it accepts anyone it is left with
 * no network but that port, and no file but the executor's socket. */
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "config/daemon.h"
#include "confine/filter.h"
#include "confine/identity.h"
#include "door/hall.h"
#include "tls/tcp.h"
#include "wire/protocol.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <unistd.h>

#define OUT_OF_DESCRIPTORS_MS 100

static bool isolate(const gb_service_config *service, gb_error *err)
{
    static const int calls[] = {SCMP_SYS(accept4), SCMP_SYS(socket), SCMP_SYS(connect),
                                SCMP_SYS(getsockopt)};
    GB_AUTO_FREE char *directory = gb_format("%s/" GB_EXECD_DIRECTORY, service->state_dir);
    if (unshare(CLONE_NEWNET) != 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot leave the host's network; is it root?");
    if (chdir(directory) != 0 || chroot(".") != 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot enter %s; has glovebox-execd started?",
                             directory);
    return gb_become(service->worker_uid, service->worker_gid, err) &&
           gb_filter_allow_only(calls, GB_COUNT(calls), err);
}

static void accept_until_stopped(const gb_daemon *daemon, int listener, gb_hall *hall)
{
    for (;;) {
        struct pollfd watches[] = {{.fd = daemon->signals, .events = POLLIN},
                                   {.fd = listener, .events = POLLIN}};
        poll(watches, GB_COUNT(watches), -1);
        if (watches[0].revents && gb_daemon_next_signal(daemon) != SIGHUP)
            return;
        if (watches[1].revents && !gb_hall_accept(hall, listener))
            poll(watches, 1, OUT_OF_DESCRIPTORS_MS);
    }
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
    GB_LOG(GB_INFO, "door.started", GB_TEXT("version", GB_VERSION),
           GB_TEXT("address", cluster->listen));
    gb_daemon_ready(daemon);
    gb_hall *hall = gb_hall_new(context);
    accept_until_stopped(daemon, listener, hall);
    gb_close(&listener);
    gb_hall_await_empty(hall);
    return true;
}

int main(int argc, char **argv)
{
    gb_daemon daemon;
    gb_error err;
    bool served = gb_daemon_start(argc, argv, &daemon, &err) && run(&daemon, &err);
    if (!served)
        GB_LOG(GB_ERROR, "door.failed", GB_TEXT("message", err.message));
    /* Connections may remain, and exit handlers would pull OpenSSL from under their threads. */
    _exit(!served);
}
