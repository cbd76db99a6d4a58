#include "ingress/connections.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/log.h"
#include "egress/thread.h"
#include "ingress/session.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <sys/queue.h>
#include <unistd.h>

#define LOG_INTERVAL_MS 1000

typedef struct connection {
    gb_connections *all;
    gb_visitor visitor;
    char address[INET6_ADDRSTRLEN];
    TAILQ_ENTRY(connection) link;
    bool listed;
} connection;

struct gb_connections {
    const gb_config *config;
    gb_guesses *guesses;
    pthread_mutex_t lock;
    TAILQ_HEAD(, connection) open; /* the oldest first */
    uint64_t count;
    struct {
        int64_t next_at;
        unsigned skipped;
    } logged[GB_REFUSAL_FULL + 1];
};

gb_connections *gb_connections_new(const gb_config *config)
{
    gb_connections *all = gb_alloc(sizeof *all);
    all->config = config;
    all->guesses = gb_guesses_new();
    pthread_mutex_init(&all->lock, NULL);
    TAILQ_INIT(&all->open);
    return all;
}

/* The host name is never logged, since even a mistyped one is most of a secret. */
static void refuse(const connection *self, gb_refusal refusal)
{
    gb_connections *all = self->all;
    gb_visitor_refuse(&self->visitor, refusal);
    GB_LOCKED(&all->lock);
    if (gb_now_ms() < all->logged[refusal].next_at) {
        all->logged[refusal].skipped++;
        return;
    }
    GB_LOG(GB_INFO, "ingress.refused", GB_TEXT("peer", self->address),
           GB_TEXT("reason", gb_refusal_name(refusal)),
           GB_NUMBER("unlogged_before", all->logged[refusal].skipped));
    all->logged[refusal].next_at = gb_now_ms() + LOG_INTERVAL_MS;
    all->logged[refusal].skipped = 0;
}

static bool is_served(const connection *self)
{
    struct pollfd hangup = {.fd = self->visitor.worker};
    return hangup.fd >= 0 && poll(&hangup, 1, 0) == 0;
}

static void unlist(connection *self)
{
    TAILQ_REMOVE(&self->all->open, self, link);
    self->all->count--;
    self->listed = false;
}

static bool enter(connection *self)
{
    gb_connections *all = self->all;
    GB_LOCKED(&all->lock);
    if (all->count == all->config->ingress.max_connections) {
        connection *oldest = TAILQ_FIRST(&all->open);
        while (oldest && is_served(oldest))
            oldest = TAILQ_NEXT(oldest, link);
        if (!oldest)
            return false;
        shutdown(oldest->visitor.socket, SHUT_RDWR);
        unlist(oldest);
    }
    TAILQ_INSERT_TAIL(&all->open, self, link);
    all->count++;
    self->listed = true;
    return true;
}

static void leave(connection *self)
{
    GB_LOCKED(&self->all->lock);
    if (self->listed)
        unlist(self);
}

static void end(connection *self)
{
    leave(self);
    close(self->visitor.socket);
    gb_close(&(int){self->visitor.worker});
    free(self);
}

static void serve(void *argument)
{
    connection *self = argument;
    gb_refusal refusal = gb_visitor_serve(&self->visitor, self->all->config, self->all->guesses);
    if (refusal)
        refuse(self, refusal);
    gb_visitor_linger(&self->visitor);
    end(self);
}

bool gb_connections_accept(gb_connections *all, int listener)
{
    struct sockaddr_storage peer = {0};
    socklen_t size = sizeof peer;
    int fd = accept4(listener, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return errno == EAGAIN || errno == ECONNABORTED;
    connection *self = gb_alloc(sizeof *self);
    *self = (connection){all, .visitor = {fd, gb_guesses_source(all->guesses, &peer), -1}};
    getnameinfo((struct sockaddr *)&peer, size, self->address, sizeof self->address, NULL, 0,
                NI_NUMERICHOST);
    bool entered = enter(self);
    if (entered && gb_start_detached(NULL, serve, self))
        return true;
    refuse(self, GB_REFUSAL_FULL);
    end(self);
    return !entered;
}
