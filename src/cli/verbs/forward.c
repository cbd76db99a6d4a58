/* glovebox forward: carries TCP from a port here to a port in a sandbox, a tunnel a connection. */
#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "cli/runs.h"
#include "cli/upgrade.h"
#include "cli/verb.h"
#include "wire/pump.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#define PORTS_MAX 16
#define CONNECTIONS_MAX 128 /* five descriptors each, and most accounts may have 1024 */
#define HEARTBEAT_MS_MIN 250
#define HEARTBEAT_MS_MAX 5000
#define ACCEPT_PAUSE_MS 100

typedef struct listener {
    int socket;
    long port; /* in the sandbox */
} listener;

typedef struct forwarder forwarder;

typedef struct connection {
    const forwarder *owner; /* NULL for a free place */
    int socket;
    long port;
    pthread_t thread;
    atomic_bool ended;
} connection;

struct forwarder {
    char run_id[GB_ID_SIZE];
    gb_client *client;
    gb_cancel *stop;
    listener listeners[PORTS_MAX];
    size_t count;
    connection connections[CONNECTIONS_MAX];
};

static void release_forwarder(forwarder *self)
{
    if (self->stop)
        gb_cancel_fire(self->stop);
    for (size_t i = 0; i < CONNECTIONS_MAX; i++)
        if (self->connections[i].owner)
            pthread_join(self->connections[i].thread, NULL);
    for (size_t i = 0; i < self->count; i++)
        gb_close(&self->listeners[i].socket);
    gb_cancel_free(self->stop);
    gb_client_free(self->client);
}

/* -1 unless it is a port's number, or 0. */
static long read_port(const char *text)
{
    long port = *text && !text[strspn(text, "0123456789")] ? strtol(text, NULL, 10) : -1;
    return port <= UINT16_MAX ? port : -1;
}

/* Cuts the last field off `text`, which becomes NULL if that was all of it. */
static const char *last_field(char **text)
{
    char *colon = strrchr(*text, ':');
    if (!colon)
        return GB_TAKE(*text);
    *colon = '\0';
    return colon + 1;
}

/* `given` is [[ADDRESS:]LOCAL:]PORT. */
static bool listen_for(const char *given, listener *made, gb_error *err)
{
    GB_AUTO_FREE char *fields = gb_copy_string(given);
    char *host = fields;
    const char *port = last_field(&host), *local = host ? last_field(&host) : port;
    if (host && *host == '[' && host[strlen(host) - 1] == ']') {
        host[strlen(host) - 1] = '\0';
        host++;
    }
    *made = (listener){-1, read_port(port)};
    const struct addrinfo hints = {AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *address;
    if (made->port <= 0 || read_port(local) < 0 ||
        getaddrinfo(host ? host : "127.0.0.1", local, &hints, &address) != 0)
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "\"%s\" is not like 8000, 8080:8000 or 127.0.0.1:8080:8000", given);
    made->socket = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool listening =
        (made->socket >= 0 &&
         setsockopt(made->socket, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
         bind(made->socket, address->ai_addr, address->ai_addrlen) == 0 &&
         listen(made->socket, SOMAXCONN) == 0) ||
        GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot listen on port %s here (0:%s picks a free one)",
                      local, port);
    freeaddrinfo(address);
    return listening;
}

static void announce(const listener *shown)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    getsockname(shown->socket, (struct sockaddr *)&address, &size);
    getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    printf(address.ss_family == AF_INET6 ? "[%s]:%s -> %ld\n" : "%s:%s -> %ld\n", host, port,
           shown->port);
    fflush(stdout);
}

static bool tunnel(connection *self, gb_error *err)
{
    const forwarder *owner = self->owner;
    GB_AUTO_FREE char *target =
        gb_format("/v1/runs/%s/ports/%ld/tunnel", owner->run_id, self->port);
    GB_AUTO(gb_client) *client = NULL;
    GB_AUTO(gb_upgraded) *upgraded = NULL;
    if (!gb_client_duplicate(owner->client, &client, err))
        return false;
    gb_client_stop_at(client, owner->stop);
    if (!gb_upgrade(client, target, "glovebox-tunnel/1", &upgraded, err))
        return false;
    gb_link *link = gb_upgraded_link(upgraded);
    link->frame_max = 2 * (size_t)GB_CHUNK_SIZE;
    link->read_size = GB_CHUNK_SIZE; /* which also bounds the frames that the pump sends */
    gb_pump_run(link, gb_take_fd(&self->socket), gb_cancel_fd(owner->stop));
    gb_upgraded_drain(upgraded, gb_cancel_fd(owner->stop));
    return true;
}

static void *serve_connection(void *context)
{
    connection *self = context;
    gb_error err = {0};
    if (!tunnel(self, &err) && !gb_cancel_fired(self->owner->stop))
        fprintf(stderr, "glovebox: port %ld: %s\n", self->port, err.message);
    gb_close(&self->socket);
    self->ended = true;
    return NULL;
}

/* NULL if all are in use. */
static connection *free_place(forwarder *self)
{
    connection *found = NULL;
    for (connection *place = self->connections; place < self->connections + CONNECTIONS_MAX;
         place++) {
        if (place->owner && place->ended) {
            pthread_join(place->thread, NULL);
            place->owner = NULL;
        }
        found = place->owner ? found : place;
    }
    return found;
}

static bool admit(forwarder *self, const listener *from, connection *place)
{
    int socket = accept4(from->socket, NULL, NULL, SOCK_CLOEXEC);
    if (socket < 0)
        return false;
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    *place = (connection){self, socket, .port = from->port};
    if (pthread_create(&place->thread, NULL, serve_connection, place) == 0)
        return true;
    gb_close(&place->socket);
    place->owner = NULL;
    return false;
}

/* A connection that finds no place waits in the listener's queue. */
static void accept_until(forwarder *self, int64_t deadline)
{
    while (gb_now_ms() < deadline) {
        struct pollfd watched[PORTS_MAX];
        for (size_t i = 0; i < self->count; i++)
            watched[i] = (struct pollfd){self->listeners[i].socket, POLLIN, 0};
        poll(watched, self->count, gb_poll_timeout(deadline));
        for (size_t i = 0; i < self->count; i++) {
            connection *place = free_place(self);
            if (watched[i].revents && !(place && admit(self, &self->listeners[i], place)))
                poll(NULL, 0, ACCEPT_PAUSE_MS);
        }
    }
}

/* The server may come back from these with the run intact. */
static bool is_passing(gb_status status)
{
    return status == GB_EXECUTION_UNAVAILABLE || status == GB_STORE_UNAVAILABLE ||
           status == GB_OUTCOME_UNKNOWN;
}

static bool forward(gb_invocation *invocation, gb_error *err)
{
    GB_CLEANUP(release_forwarder) forwarder self = {0};
    if (!gb_run_named(invocation->operands[0], self.run_id, err))
        return false;
    for (size_t i = 1; i < invocation->operand_count; i++)
        if (!listen_for(invocation->operands[i], &self.listeners[self.count++], err))
            return false;
    signal(SIGPIPE, SIG_IGN);
    GB_AUTO_FREE char *heartbeat = gb_run_target(self.run_id, "heartbeat");
    json_auto_t *run = NULL;
    if (!gb_client_open_default(&self.client, err) || !gb_cancel_new(&self.stop, err) ||
        !gb_client_post(self.client, heartbeat, NULL, &run, err))
        return gb_run_advise(err);
    for (size_t i = 0; i < self.count; i++)
        announce(&self.listeners[i]);
    double third_ms = json_number_value(json_object_get(run, "lease_seconds")) * 1000 / 3;
    do
        accept_until(&self, gb_now_ms() + (int64_t)GB_MAX(GB_MIN(third_ms, HEARTBEAT_MS_MAX),
                                                          HEARTBEAT_MS_MIN));
    while (gb_client_post(self.client, heartbeat, NULL, NULL, err) || is_passing(err->status));
    return gb_run_advise(err);
}

static const gb_action action = {
    .operands = "RUN [[ADDRESS:]LOCAL:]PORT...",
    .summary = "Carry TCP from a port on loopback to a port in a run's sandbox",
    .operands_min = 2,
    .operands_max = 1 + PORTS_MAX,
    .run = forward,
};

const gb_verb gb_verb_forward = {&action, 1};
