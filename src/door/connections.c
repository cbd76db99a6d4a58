#include "door/connections.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/log.h"
#include "config/daemon.h"
#include "tls/pump.h"
#include "wire/protocol.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#define BUSY_MAX 2048
#define IDLE_MAX 1024
#define IDLE_MS 60000
#define STRANGERS_MAX 512
#define STRANGERS_OF_ONE_HOST_MAX 128
#define REFUSALS_LOGGED_A_SECOND 20
#define STOPPING_MS 10000

typedef enum connection_state {
    STRANGER,
    BUSY, /* with an operation of a worker's */
    IDLE, /* kept for the next */
} connection_state;

typedef struct connection {
    gb_door *door;
    int fd;
    char host[64];
    size_t slot; /* among the strangers */
    connection_state state;
} connection;

struct gb_door {
    SSL_CTX *context;
    pthread_mutex_t mutex;
    pthread_cond_t emptied;
    const connection *strangers[STRANGERS_MAX];
    size_t busy, idle;
    bool stopping;
    int64_t second; /* in which `logged` refusals were written */
    unsigned logged, unlogged;
};

gb_door *gb_door_new(SSL_CTX *context)
{
    gb_door *door = gb_alloc(sizeof *door);
    door->context = context;
    pthread_mutex_init(&door->mutex, NULL);
    pthread_cond_init(&door->emptied, NULL);
    return door;
}

static void log_refusal(const connection *self, const gb_error *err)
{
    gb_door *door = self->door;
    GB_LOCKED(&door->mutex);
    int64_t second = gb_now_ms() / 1000;
    if (second != door->second)
        door->logged = 0;
    door->second = second;
    if (door->logged++ >= REFUSALS_LOGGED_A_SECOND) {
        door->unlogged++;
        return;
    }
    GB_LOG(GB_WARNING, "door.refused", GB_TEXT("peer", self->host),
           GB_TEXT("message", err->message), GB_NUMBER("unlogged_before", door->unlogged));
    door->unlogged = 0;
}

static bool take_slot(connection *self, gb_error *err)
{
    gb_door *door = self->door;
    GB_LOCKED(&door->mutex);
    size_t of_host = 0;
    self->slot = STRANGERS_MAX;
    for (size_t i = 0; i < STRANGERS_MAX; i++)
        if (!door->strangers[i])
            self->slot = i;
        else if (strcmp(door->strangers[i]->host, self->host) == 0)
            of_host++;
    if (self->slot == STRANGERS_MAX || of_host >= STRANGERS_OF_ONE_HOST_MAX)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "too many handshakes are under way");
    door->strangers[self->slot] = self;
    return true;
}

/* Under the lock. */
static void leave_state(const connection *self)
{
    gb_door *door = self->door;
    if (self->state == STRANGER)
        door->strangers[self->slot] = NULL;
    else if (self->state == IDLE)
        door->idle--;
    else if (--door->busy == 0)
        pthread_cond_signal(&door->emptied);
}

static bool become_busy(connection *self, gb_error *err)
{
    gb_door *door = self->door;
    GB_LOCKED(&door->mutex);
    if (door->stopping || door->busy == BUSY_MAX)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the executor's door %s: try again",
                       door->stopping ? "is stopping" : "has too many connections");
    leave_state(self);
    self->state = BUSY;
    door->busy++;
    return true;
}

static bool become_idle(connection *self)
{
    gb_door *door = self->door;
    GB_LOCKED(&door->mutex);
    if (door->idle == IDLE_MAX)
        return false;
    leave_state(self);
    self->state = IDLE;
    door->idle++;
    return true;
}

static void give_up_place(const connection *self)
{
    GB_LOCKED(&self->door->mutex);
    leave_state(self);
}

static void free_connection(connection *self)
{
    gb_close(&self->fd);
    free(self);
}

static bool reach_executor(int *fd, gb_error *err)
{
    static const struct sockaddr_un address = {AF_UNIX, GB_EXECD_SOCKET};
    *fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return (*fd >= 0 && connect(*fd, (const struct sockaddr *)&address, sizeof address) == 0) ||
           GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE,
                         "the door cannot reach its executor; is glovebox-execd running?");
}

/* Closing with unread data would reset the connection, and the peer might never read why. */
static void linger(int fd, int64_t deadline)
{
    char ignored[4096];
    shutdown(fd, SHUT_WR);
    while (gb_now_ms() < deadline && gb_wait_fd(fd, POLLIN, deadline) &&
           recv(fd, ignored, sizeof ignored, 0) > 0)
        continue;
}

/* A health check connects and says nothing, which is not worth a line in the log. */
static bool speaks(int fd, int64_t deadline)
{
    char first;
    return gb_wait_fd(fd, POLLIN, deadline) && recv(fd, &first, 1, MSG_PEEK) > 0;
}

/* `session` is NULL if the peer is not known to be a worker, which is told no more than TLS says.
 */
static bool refuse(const connection *self, SSL *session, const gb_error *err)
{
    log_refusal(self, err);
    if (session) {
        GB_AUTO_LINK frame = gb_link_over(-1, 0);
        gb_wire_put_error(&frame, err);
        gb_tls_send_only(session, frame.out.data, frame.out.length);
    }
    linger(self->fd, gb_now_ms() + GB_TLS_HANDSHAKE_MS);
    return false;
}

/* Returns whether the connection can carry another operation. */
static bool relay(const connection *self, SSL *session)
{
    GB_AUTO_CLOSE int executor = -1;
    gb_tls_outcome outcome;
    gb_error err;
    if (!reach_executor(&executor, &err))
        return refuse(self, session, &err);
    /* A worker may end any operation by hanging up, so a failure here is no news. */
    return gb_tls_pump(session, executor, &outcome, &err) && outcome.reusable;
}

static bool begin_first(connection *self, SSL *session, int64_t deadline)
{
    gb_error err;
    if (!gb_tls_handshake(session, self->fd, deadline, &err) ||
        (gb_tls_is_kept(session) &&
         !(gb_tls_await_mark(session, deadline, &err) && gb_tls_send_mark(session, &err))))
        return refuse(self, NULL, &err);
    return become_busy(self, &err) || refuse(self, session, &err);
}

/* A worker that gets no mark connects again, and is then told of whatever is wrong. */
static bool begin_next(connection *self, SSL *session)
{
    gb_error err;
    return become_idle(self) && gb_tls_await_mark(session, gb_now_ms() + IDLE_MS, &err) &&
           gb_tls_peer_is_current(session) && become_busy(self, &err) &&
           gb_tls_send_mark(session, &err);
}

static void serve(connection *self, SSL *session, int64_t deadline)
{
    if (begin_first(self, session, deadline))
        while (relay(self, session) && begin_next(self, session))
            continue;
}

static void *run_connection(void *argument)
{
    connection *self = argument;
    int64_t deadline = gb_now_ms() + GB_TLS_HANDSHAKE_MS;
    SSL *session = speaks(self->fd, deadline) ? SSL_new(self->door->context) : NULL;
    if (session)
        serve(self, session, deadline);
    SSL_free(session);
    give_up_place(self);
    free_connection(self);
    return NULL;
}

bool gb_door_accept(gb_door *door, int listener)
{
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    int fd = accept4(listener, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return errno == EAGAIN || errno == ECONNABORTED;
    connection *self = gb_alloc(sizeof *self);
    *self = (connection){.door = door, .fd = fd};
    getnameinfo((struct sockaddr *)&peer, size, self->host, sizeof self->host, NULL, 0,
                NI_NUMERICHOST);
    gb_error err = {GB_EXECUTION_UNAVAILABLE, "the door cannot start a thread"};
    bool has_slot = take_slot(self, &err);
    pthread_t thread;
    if (has_slot && pthread_create(&thread, NULL, run_connection, self) == 0) {
        pthread_detach(thread);
        return true;
    }
    if (has_slot)
        give_up_place(self);
    log_refusal(self, &err);
    free_connection(self);
    return !has_slot;
}

void gb_door_stop(gb_door *door)
{
    int64_t deadline = gb_now_ms() + STOPPING_MS;
    GB_LOCKED(&door->mutex);
    door->stopping = true;
    while (door->busy && gb_wait_until(&door->emptied, &door->mutex, deadline))
        continue;
}
