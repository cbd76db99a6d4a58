#include "worker/fronts/ingress/server.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/unix.h"
#include "wire/ingress.h"
#include "wire/protocol.h"
#include "wire/pump.h"
#include "worker/calls/failure.h"
#include "worker/calls/ports.h"
#include "worker/common/ticker.h"
#include "worker/operations/e2b.h"
#include "worker/runs/port_urls.h"

#include <fcntl.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>

#define LABEL_MS 5000
#define REVIEW_INTERVAL_MS 1000
#define OUT_OF_DESCRIPTORS_MS 100
/* A sandbox's streams are limited, and visitors must leave enough of them for its processes. */
#define CONNECTIONS_OF_RUN_MAX 128

static const gb_metric requests = {"glovebox_ingress_requests_total", GB_COUNTER,
                                   "Requests that the ingress asked this worker to connect.",
                                   "outcome"};
static const gb_metric open_now = {"glovebox_ingress_connections", GB_GAUGE,
                                   .help = "Connections from the ingress to sandboxes."};

typedef struct connection {
    gb_ingress_server *server;
    gb_link ingress;
    gb_cancel *stop;
    LIST_ENTRY(connection) link;
    /* Empty until it is admitted, and written under the lock. An E2B sandbox's label stands in for
     * its digest. */
    char digest[GB_SHA256_SIZE], tenant_id[GB_ID_SIZE], run_id[GB_ID_SIZE];
} connection;

struct gb_ingress_server {
    gb_worker *worker;
    int listener;
    gb_cancel *stopping;
    gb_ticker *acceptor, *reviewer;
    pthread_mutex_t lock;
    pthread_cond_t emptied;
    LIST_HEAD(, connection) all;
    uint64_t count;
};

bool gb_ingress_listen(const gb_daemon *daemon, int *listener, gb_error *err)
{
    const gb_service_config *service = &daemon->config->service;
    GB_AUTO_CLOSE int directory = -1;
    if (!daemon->config->ingress.listen)
        return true;
    if (!gb_daemon_open_shared(daemon, GB_INGRESS_DIRECTORY, &directory, err))
        return false;
    *listener = gb_unix_listen(directory, GB_INGRESS_SOCKET, service->worker_uid,
                               service->worker_gid, 0600);
    return (*listener >= 0 && gb_set_nonblocking(*listener)) ||
           GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot listen for the ingress in %s/%s",
                         service->state_dir, GB_INGRESS_DIRECTORY);
}

static bool admit(connection *self, const char *digest, const gb_run *run, gb_error *err)
{
    gb_ingress_server *server = self->server;
    const gb_config *config = server->worker->config;
    uint64_t of_tenant = 0, of_run = 0, share = config->ingress.max_connections;
    if (config->service.auth_mode == GB_AUTH_TOKEN)
        share /= 2;
    GB_LOCKED(&server->lock);
    for (const connection *one = LIST_FIRST(&server->all); one; one = LIST_NEXT(one, link)) {
        of_tenant += strcmp(one->tenant_id, run->tenant_id) == 0;
        of_run += strcmp(one->run_id, run->id) == 0;
    }
    if (of_tenant >= share || of_run >= CONNECTIONS_OF_RUN_MAX)
        return GB_FAIL(err, GB_QUOTA_EXCEEDED, "too many connections");
    return GB_SET_STRING(self->digest, digest) && GB_SET_STRING(self->tenant_id, run->tenant_id) &&
           GB_SET_STRING(self->run_id, run->id);
}

static void give_back_share(connection *self)
{
    GB_LOCKED(&self->server->lock);
    *self->tenant_id = *self->run_id = '\0';
}

static bool find_port(gb_worker *worker, const char *digest, gb_run *run, uint16_t *port,
                      gb_error *err)
{
    return gb_is_sha256(digest) ? gb_port_url_find(worker->db, digest, run, port, err)
                                : gb_e2b_find_port(worker, digest, run, port, err);
}

static bool connect_to_port(connection *self, const gb_frame *label, gb_link *sandbox,
                            gb_error *err)
{
    gb_worker *worker = self->server->worker;
    char digest[GB_SHA256_SIZE];
    gb_run run;
    uint16_t port;
    gb_sha256(label->data, label->size, digest);
    bool found = gb_port_url_find(worker->db, digest, &run, &port, err);
    if (!found && err->status == GB_NOT_FOUND) {
        GB_AUTO_FREE char *text = gb_copy_bytes(label->data, label->size);
        GB_SET_STRING(digest, text);
        found = gb_e2b_visit_port(worker, digest, self->stop, &run, &port, err);
    }
    if (!found || !admit(self, digest, &run, err))
        return false;
    if (gb_run_connect(worker->roster, &run, port, sandbox, err))
        return true;
    if (err->status == GB_NOT_FOUND || err->status == GB_WORKSPACE_LOST)
        err->status = GB_FETCH_FAILED;
    return false;
}

static void serve(connection *self)
{
    gb_metrics *metrics = self->server->worker->metrics;
    gb_link *ingress = &self->ingress;
    GB_AUTO_LINK sandbox = gb_link_over(-1, 0);
    gb_frame label;
    gb_error err;
    if (!gb_link_await(ingress, &label, gb_now_ms() + LABEL_MS) || label.kind != GB_WIRE_DATA)
        return;
    bool connected = connect_to_port(self, &label, &sandbox, &err);
    gb_metric_add(metrics, &requests, gb_failure_code(connected ? GB_OK : err.status), 1);
    if (connected)
        gb_wire_put(ingress, GB_WIRE_REPLY, json_object());
    else /* The cause may name a host, and the ingress needs only its kind. */
        gb_wire_put_error(ingress, &(gb_error){err.status, "refused"});
    if (!gb_link_drain(ingress, gb_now_ms() + LABEL_MS) || !connected)
        return;
    gb_metric_add(metrics, &open_now, NULL, 1);
    gb_pump_run(&sandbox, fcntl(ingress->fd, F_DUPFD_CLOEXEC, 0), gb_cancel_fd(self->stop));
    give_back_share(self); /* Whoever sees the gauge fall finds the room. */
    gb_metric_add(metrics, &open_now, NULL, -1);
}

static void end(connection *self)
{
    gb_ingress_server *server = self->server;
    GB_LOCKED(&server->lock);
    LIST_REMOVE(self, link);
    gb_link_release(&self->ingress);
    gb_cancel_free(self->stop);
    free(self);
    if (--server->count == 0)
        pthread_cond_signal(&server->emptied);
}

static void *run_connection(void *self)
{
    serve(self);
    end(self);
    return NULL;
}

/* The ingress keeps the limit. This one allows for those that are closing, and holds if it fails
 * to.
 */
static connection *enter(gb_ingress_server *server, int *fd)
{
    GB_AUTO_FREE connection *self = gb_alloc(sizeof *self);
    gb_error err;
    GB_LOCKED(&server->lock);
    if (server->count >= 2 * server->worker->config->ingress.max_connections ||
        !gb_cancel_new(&self->stop, &err))
        return NULL;
    self->server = server;
    self->ingress = gb_link_over(gb_take_fd(fd), GB_INGRESS_LABEL_SIZE);
    LIST_INSERT_HEAD(&server->all, self, link);
    server->count++;
    return GB_TAKE(self);
}

/* Returns at a stop, or if the process is short of something. */
static void accept_all(void *context)
{
    gb_ingress_server *server = context;
    for (;;) {
        struct pollfd watches[] = {{.fd = gb_cancel_fd(server->stopping), .events = POLLIN},
                                   {.fd = server->listener, .events = POLLIN}};
        poll(watches, GB_COUNT(watches), -1);
        GB_AUTO_CLOSE int fd = watches[0].revents ? -1
                                                  : accept4(server->listener, NULL, NULL,
                                                            SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0)
            return;
        connection *self = enter(server, &fd);
        pthread_t thread;
        if (self && pthread_create(&thread, NULL, run_connection, self) == 0)
            pthread_detach(thread);
        else if (self)
            end(self);
    }
}

/* Also stops each connection that the ingress has closed, which a stalled pump would not notice. */
static json_t *digests_in_use(gb_ingress_server *server)
{
    json_t *digests = json_object();
    GB_LOCKED(&server->lock);
    for (connection *one = LIST_FIRST(&server->all); one; one = LIST_NEXT(one, link))
        if (gb_wait_fd(one->ingress.fd, 0, 0))
            gb_cancel_fire(one->stop);
        else if (*one->digest)
            json_object_set_new(digests, one->digest, json_true());
    return digests;
}

/* NULL stands for every URL. */
static void stop_connections(gb_ingress_server *server, const char *digest)
{
    GB_LOCKED(&server->lock);
    for (connection *one = LIST_FIRST(&server->all); one; one = LIST_NEXT(one, link))
        if (!digest || strcmp(one->digest, digest) == 0) {
            gb_cancel_fire(one->stop);
            shutdown(one->ingress.fd, SHUT_RDWR);
        }
}

/* Any worker may close a port or end a lease, so only the database knows. */
static void review(void *context)
{
    gb_ingress_server *server = context;
    json_auto_t *digests = digests_in_use(server);
    for (void *at = json_object_iter(digests); at; at = json_object_iter_next(digests, at)) {
        const char *digest = json_object_iter_key(at);
        gb_run run;
        uint16_t port;
        gb_error err;
        if (find_port(server->worker, digest, &run, &port, &err))
            continue;
        if (err.status == GB_NOT_FOUND) {
            stop_connections(server, digest);
            continue;
        }
        GB_LOG(GB_WARNING, "ingress.review_failed", GB_TEXT("message", err.message));
        stop_connections(server, NULL);
        return;
    }
}

bool gb_ingress_server_start(gb_worker *worker, int listener, gb_ingress_server **server,
                             gb_error *err)
{
    GB_AUTO(gb_ingress_server) *made = gb_alloc(sizeof *made);
    made->worker = worker;
    made->listener = listener;
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->emptied, NULL);
    if (!gb_cancel_new(&made->stopping, err) ||
        !gb_ticker_start(REVIEW_INTERVAL_MS, review, made, &made->reviewer, err) ||
        !gb_ticker_start(OUT_OF_DESCRIPTORS_MS, accept_all, made, &made->acceptor, err))
        return false;
    *server = GB_TAKE(made);
    return true;
}

static void await_empty(gb_ingress_server *server)
{
    GB_LOCKED(&server->lock);
    while (server->count)
        pthread_cond_wait(&server->emptied, &server->lock);
}

void gb_ingress_server_free(gb_ingress_server *server)
{
    if (!server)
        return;
    if (server->stopping)
        gb_cancel_fire(server->stopping);
    gb_ticker_free(server->acceptor);
    gb_ticker_free(server->reviewer);
    shutdown(server->listener, SHUT_RDWR);
    stop_connections(server, NULL);
    await_empty(server);
    gb_cancel_free(server->stopping);
    free(server);
}
