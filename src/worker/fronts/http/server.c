#include "worker/fronts/http/server.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/lock.h"
#include "base/log.h"
#include "worker/common/ticker.h"
#include "worker/fronts/http/exchange.h"

#include <fcntl.h>
#include <string.h>

#define CONNECTION_MEMORY (128 * 1024) /* for a request's head, and for each piece of its body */
#define CLOSING_SLACK 64
#define WATCH_INTERVAL_MS 500
#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

typedef struct endpoint {
    gb_http_server *server;
    const gb_listener *listener;
    struct MHD_Daemon *daemon;
} endpoint;

struct gb_http_server {
    gb_worker *worker;
    const gb_certificates *certificates;
    endpoint *endpoints;
    size_t count;
    gb_http_peers peers;
    gb_ticker *watchdog;
    pthread_mutex_t lock;
    pthread_cond_t idle;
    size_t requests;
};

static int64_t after(uint64_t seconds)
{
    return gb_now_ms() + (int64_t)seconds * 1000;
}

static gb_http_peer *peer_of(struct MHD_Connection *handle)
{
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void on_connection(void *context, struct MHD_Connection *handle, void **slot,
                          enum MHD_ConnectionNotificationCode event)
{
    const endpoint *at = context;
    gb_http_peer *peer = *slot;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
        gb_http_peer_remove(peer);
        free(peer);
        return;
    }
    *slot = peer = gb_alloc(sizeof *peer);
    peer->peers = &at->server->peers;
    peer->listener = at->listener;
    peer->handle = handle;
    peer->socket = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    peer->deadline = after(at->server->worker->config->worker.header_seconds);
    gb_http_peer_add(peer);
    if (at->listener->tls)
        gb_certificates_apply(
            at->server->certificates,
            MHD_get_connection_info(handle, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session);
}

static void *on_request_line(void *context, const char *target, struct MHD_Connection *handle)
{
    (void)target;
    const gb_http_server *server = context;
    peer_of(handle)->deadline = after(server->worker->config->worker.header_seconds);
    return NULL;
}

/* The router decodes a path after splitting it. */
static size_t leave_escaped(void *context, struct MHD_Connection *handle, char *text)
{
    (void)context, (void)handle;
    return strlen(text);
}

static void count_request(gb_http_server *server, bool begins)
{
    GB_LOCKED(&server->lock);
    server->requests = begins ? server->requests + 1 : server->requests - 1;
    if (server->requests == 0)
        pthread_cond_broadcast(&server->idle);
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *handle, const char *url,
                                  const char *method, const char *version, const char *data,
                                  size_t *size, void **slot)
{
    (void)version;
    gb_http_server *server = context;
    if (!*slot) {
        count_request(server, true);
        *slot = gb_exchange_new(server->worker, peer_of(handle), method, url);
        return gb_exchange_head(*slot) ? MHD_YES : MHD_NO;
    }
    if (*size == 0)
        return gb_exchange_reply(*slot) ? MHD_YES : MHD_NO;
    gb_exchange_body(*slot, data, *size);
    *size = 0;
    return MHD_YES;
}

static void on_completed(void *context, struct MHD_Connection *handle, void **slot,
                         enum MHD_RequestTerminationCode how)
{
    gb_http_server *server = context;
    if (!*slot)
        return;
    gb_exchange_free(GB_TAKE(*slot), how == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    peer_of(handle)->deadline = after(server->worker->config->worker.idle_seconds);
    count_request(server, false);
}

static bool start_endpoint(endpoint *at, gb_error *err)
{
    const gb_listener *listener = at->listener;
    gb_http_server *server = at->server;
    struct MHD_OptionItem tls[] = {
        {MHD_OPTION_HTTPS_MEM_CERT, 0, gb_certificates_chain(server->certificates)},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, gb_certificates_key(server->certificates)},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, (char[]){TLS_PRIORITIES}},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                     (listener->tls ? MHD_USE_TLS : 0);
    /* peers.c keeps the limit. The library also counts those that are still closing. */
    unsigned limit = 2 * (unsigned)server->worker->config->worker.max_connections + CLOSING_SLACK;
    // clang-format off
    at->daemon = MHD_start_daemon(flags, 0, NULL, NULL, on_request, server,
        MHD_OPTION_LISTEN_SOCKET, fcntl(listener->fd, F_DUPFD_CLOEXEC, 0),
        MHD_OPTION_CONNECTION_LIMIT, limit,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, at,
        MHD_OPTION_URI_LOG_CALLBACK, on_request_line, server,
        MHD_OPTION_UNESCAPE_CALLBACK, leave_escaped, NULL,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, server,
        MHD_OPTION_ARRAY, listener->tls ? tls : &tls[GB_COUNT(tls) - 1],
        MHD_OPTION_END);
    // clang-format on
    if (!at->daemon)
        return GB_FAIL(err, GB_CONFIGURATION, "cannot serve on %s", listener->name);
    GB_LOG(GB_INFO, "listener.opened", GB_TEXT("address", listener->name),
           GB_TEXT("protocol", listener->tls ? "https" : "http"));
    return true;
}

bool gb_http_server_start(gb_worker *worker, const gb_listeners *listeners, gb_http_server **server,
                          gb_error *err)
{
    GB_AUTO(gb_http_server) *made = gb_alloc(sizeof *made);
    made->worker = worker;
    made->certificates = &listeners->certificates;
    made->endpoints = gb_resize(NULL, listeners->count, sizeof *made->endpoints);
    made->peers.config = worker->config;
    made->peers.quotas = worker->quotas;
    pthread_mutex_init(&made->peers.lock, NULL);
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->idle, NULL);
    if (!gb_ticker_start(WATCH_INTERVAL_MS, gb_http_peers_close_overdue, &made->peers,
                         &made->watchdog, err))
        return false;
    for (; made->count < listeners->count; made->count++) {
        endpoint *at = &made->endpoints[made->count];
        *at = (endpoint){made, &listeners->items[made->count], NULL};
        if (!start_endpoint(at, err))
            return false;
    }
    *server = GB_TAKE(made);
    return true;
}

void gb_http_server_wait_idle(gb_http_server *server, int64_t deadline)
{
    GB_LOCKED(&server->lock);
    while (server->requests && gb_wait_until(&server->idle, &server->lock, deadline))
        continue;
}

void gb_http_server_free(gb_http_server *server)
{
    if (!server)
        return;
    for (const endpoint *at = server->endpoints; at < server->endpoints + server->count; at++) {
        MHD_stop_daemon(at->daemon);
        if (at->listener->dialect)
            at->listener->dialect->stop();
    }
    gb_ticker_free(server->watchdog);
    free(server->endpoints);
    free(server);
}
