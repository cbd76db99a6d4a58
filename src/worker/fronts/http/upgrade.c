/* libmicrohttpd can upgrade a connection itself, but then ends the request at once, and over TLS
 * does not pass the client's end on. So the handler's thread takes the socket over instead. */
#include "worker/fronts/http/upgrade.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "wire/protocol.h"
#include "worker/calls/failure.h"
#include "worker/fronts/http/exchange.h"

#include <errno.h>
#include <fcntl.h>
#include <gnutls/gnutls.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#define RECORD_BYTES (16 * 1024)
#define FAILURE_MS 2000 /* for an ERROR frame to be taken */
#define KEEPALIVE_IDLE_SECONDS 60
#define KEEPALIVE_INTERVAL_SECONDS 10

static const gb_metric open_now = {"glovebox_upgraded_connections", GB_GAUGE,
                                   "Upgraded connections that are open.", "protocol"};

typedef struct gb_upgrade {
    gb_link link;
    /* Over TLS the link is one end of a pair, and a thread carries the other. */
    gnutls_session_t session;
    int socket, plain;
    pthread_t thread;
} gb_upgrade;

typedef struct direction {
    gb_buffer held;
    bool ended;
} direction;

static bool must_wait(ssize_t result)
{
    return result == GNUTLS_E_AGAIN || result == GNUTLS_E_INTERRUPTED;
}

/* Each of these two says whether anything moved. */
static bool decrypt_some(const gb_upgrade *self, direction *in)
{
    if (!in->held.length && !in->ended) {
        char *room = gb_buffer_reserve(&in->held, RECORD_BYTES);
        ssize_t got = gnutls_record_recv(self->session, room, RECORD_BYTES);
        gb_buffer_commit(&in->held, (size_t)GB_MAX(got, 0));
        in->ended = got <= 0 && !must_wait(got);
        if (in->ended)
            shutdown(self->plain, SHUT_WR);
    }
    if (!in->held.length)
        return false;
    ssize_t sent = send(self->plain, in->held.data, in->held.length, MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN)
        return false;
    gb_buffer_consume(&in->held, sent < 0 ? in->held.length : (size_t)sent);
    return true;
}

static bool encrypt_some(const gb_upgrade *self, direction *out)
{
    if (!out->held.length && !out->ended) {
        ssize_t got =
            recv(self->plain, gb_buffer_reserve(&out->held, RECORD_BYTES), RECORD_BYTES, 0);
        gb_buffer_commit(&out->held, (size_t)GB_MAX(got, 0));
        out->ended = got == 0 || (got < 0 && errno != EAGAIN);
    }
    if (!out->held.length)
        return false;
    ssize_t sent = gnutls_record_send(self->session, out->held.data, out->held.length);
    if (must_wait(sent))
        return false;
    gb_buffer_consume(&out->held, sent < 0 ? out->held.length : (size_t)sent);
    if (sent < 0) {
        out->ended = true;
        shutdown(self->plain, SHUT_RD);
    }
    return true;
}

static struct pollfd watch(int fd, const direction *from, const direction *to)
{
    int events = (from->held.length || from->ended ? 0 : POLLIN) | (to->held.length ? POLLOUT : 0);
    return (struct pollfd){events ? fd : -1, (short)events, 0};
}

static void *carry_tls(void *argument)
{
    gb_upgrade *self = argument;
    direction in = {0}, out = {0};
    for (bool said_bye = false;;) {
        bool moved = decrypt_some(self, &in);
        moved |= encrypt_some(self, &out);
        if (out.ended && !said_bye) {
            gnutls_bye(self->session, GNUTLS_SHUT_WR);
            shutdown(self->socket, SHUT_WR);
            said_bye = true;
        }
        if (in.ended && out.ended)
            break;
        struct pollfd watches[] = {watch(self->socket, &in, &out), watch(self->plain, &out, &in)};
        if (!moved)
            poll(watches, GB_COUNT(watches), -1);
    }
    gb_buffer_release(&in.held);
    gb_buffer_release(&out.held);
    gb_close(&self->plain);
    return NULL;
}

/* Returns the link's descriptor, or -1. */
static int start_tls(gb_upgrade *self, const gb_http_peer *peer)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    self->session =
        MHD_get_connection_info(peer->handle, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session;
    self->socket = peer->socket;
    self->plain = ends[1];
    errno = pthread_create(&self->thread, NULL, carry_tls, self);
    if (!errno)
        return ends[0];
    gb_close(&ends[0]);
    gb_close(&ends[1]);
    return -1;
}

/* A client whose host has vanished would otherwise hold its run's lease for good. */
static void tune_tcp(int socket)
{
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_IDLE_SECONDS}, sizeof(int));
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPINTVL, &(int){KEEPALIVE_INTERVAL_SECONDS}, sizeof(int));
}

bool gb_exchange_admit_upgrade(gb_exchange *exchange, gb_error *err)
{
    const gb_http_request *request = &exchange->request;
    const char *wanted = request->route->upgrade;
    const char *protocol = gb_http_header(request, "Upgrade");
    const char *connection = gb_http_header(request, "Connection");
    if (strcmp(exchange->method, "GET") != 0 || !protocol || strcasecmp(protocol, wanted) != 0 ||
        !connection || !strcasestr(connection, "upgrade"))
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "this route takes a GET with Connection: Upgrade and Upgrade: %s", wanted);
    return gb_http_peer_claim_upgrade(exchange->peer, err);
}

bool gb_http_upgrade(gb_http_request *request, size_t frame_max, gb_link **link, gb_error *err)
{
    gb_exchange *exchange = (gb_exchange *)request;
    const gb_http_peer *peer = exchange->peer;
    GB_AUTO_FREE gb_upgrade *self = gb_alloc(sizeof *self);
    int fd = peer->listener->tls ? start_tls(self, peer) : fcntl(peer->socket, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot upgrade the connection");
    if (peer->listener->tcp)
        tune_tcp(peer->socket);
    self->link = gb_link_over(fd, frame_max);
    gb_buffer_printf(
        &self->link.out,
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n",
        request->route->upgrade);
    gb_link_flush(&self->link);
    gb_metric_add(request->worker->metrics, &open_now, request->route->upgrade, 1);
    *link = &self->link;
    exchange->upgrade = GB_TAKE(self);
    return true;
}

/* False at the end of the input. */
static bool discard_input(int fd)
{
    char ignored[RECORD_BYTES];
    ssize_t got = recv(fd, ignored, sizeof ignored, MSG_DONTWAIT);
    return got > 0 || (got < 0 && errno == EAGAIN);
}

/* Closing with unread input would reset the connection, and could take the last frames with it. The
 * peer's deadline ends each wait here, by shutting the socket down. */
static void deliver_and_close(gb_exchange *exchange)
{
    gb_link *link = &exchange->upgrade->link;
    bool reading = true;
    for (gb_link_flush(link); link->out.length && !link->deaf; gb_link_flush(link)) {
        gb_wait_fd(link->fd, reading ? POLLIN | POLLOUT : POLLOUT, GB_NEVER);
        reading = reading && discard_input(link->fd);
    }
    shutdown(link->fd, SHUT_WR);
    if (!exchange->failure.status)
        exchange->peer->deadline = gb_now_ms() + exchange->request.stall_timeout_ms;
    while (gb_wait_fd(link->fd, POLLIN, GB_NEVER) && discard_input(link->fd))
        continue;
    gb_link_release(link);
}

void gb_exchange_end_upgrade(gb_exchange *exchange)
{
    const gb_http_request *request = &exchange->request;
    gb_upgrade *self = exchange->upgrade;
    if (exchange->failure.status) {
        gb_wire_put(&self->link, GB_WIRE_ERROR,
                    gb_failure_json(&exchange->failure, request->details));
        exchange->peer->deadline = gb_now_ms() + FAILURE_MS;
    }
    deliver_and_close(exchange);
    if (self->session)
        pthread_join(self->thread, NULL);
    gb_metric_add(request->worker->metrics, &open_now, request->route->upgrade, -1);
    free(GB_TAKE(exchange->upgrade));
}
