#include "door/hall.h"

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

#define WORKERS_MAX 2048
#define STRANGERS_MAX 512
#define STRANGERS_OF_ONE_HOST_MAX 128
#define REFUSALS_LOGGED_A_SECOND 20
#define FAREWELL_MS 10000

typedef struct visit {
    gb_hall *hall;
    int fd;
    char host[64];
    size_t seat; /* among the strangers */
    bool admitted;
} visit;

struct gb_hall {
    SSL_CTX *context;
    pthread_mutex_t mutex;
    pthread_cond_t emptied;
    const visit *strangers[STRANGERS_MAX];
    size_t workers;
    int64_t second; /* in which `logged` refusals were written */
    unsigned logged, unlogged;
};

gb_hall *gb_hall_new(SSL_CTX *context)
{
    gb_hall *hall = gb_alloc(sizeof *hall);
    hall->context = context;
    pthread_mutex_init(&hall->mutex, NULL);
    pthread_cond_init(&hall->emptied, NULL);
    return hall;
}

static void log_refusal(const visit *self, const gb_error *err)
{
    gb_hall *hall = self->hall;
    GB_LOCKED(&hall->mutex);
    int64_t second = gb_now_ms() / 1000;
    if (second != hall->second)
        hall->logged = 0;
    hall->second = second;
    if (hall->logged++ >= REFUSALS_LOGGED_A_SECOND) {
        hall->unlogged++;
        return;
    }
    GB_LOG(GB_WARNING, "door.refused", GB_TEXT("peer", self->host),
           GB_TEXT("message", err->message), GB_NUMBER("unlogged_before", hall->unlogged));
    hall->unlogged = 0;
}

static bool take_seat(visit *self, gb_error *err)
{
    gb_hall *hall = self->hall;
    GB_LOCKED(&hall->mutex);
    size_t of_host = 0;
    self->seat = STRANGERS_MAX;
    for (size_t i = 0; i < STRANGERS_MAX; i++)
        if (!hall->strangers[i])
            self->seat = i;
        else if (strcmp(hall->strangers[i]->host, self->host) == 0)
            of_host++;
    if (self->seat == STRANGERS_MAX || of_host >= STRANGERS_OF_ONE_HOST_MAX)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "too many handshakes are under way");
    hall->strangers[self->seat] = self;
    return true;
}

static bool admit(visit *self, gb_error *err)
{
    gb_hall *hall = self->hall;
    GB_LOCKED(&hall->mutex);
    if (hall->workers == WORKERS_MAX)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "the executor's door has too many connections: try again");
    hall->workers++;
    hall->strangers[self->seat] = NULL;
    self->admitted = true;
    return true;
}

static void give_up_place(const visit *self)
{
    gb_hall *hall = self->hall;
    GB_LOCKED(&hall->mutex);
    if (!self->admitted)
        hall->strangers[self->seat] = NULL;
    else if (--hall->workers == 0)
        pthread_cond_signal(&hall->emptied);
}

static void free_visit(visit *self)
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

static void tell_worker(SSL *session, const gb_error *err)
{
    GB_AUTO_LINK frame = gb_link_over(-1, 0);
    gb_wire_put_error(&frame, err);
    SSL_write(session, frame.out.data, (int)frame.out.length);
}

/* Closing with unread data would reset the connection, and the peer might never read why. */
static void see_off(int fd, int64_t deadline)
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

static void serve(visit *self, SSL *session, int64_t deadline)
{
    GB_AUTO_CLOSE int executor = -1;
    gb_error err;
    bool known = gb_tls_handshake(session, self->fd, deadline, &err);
    if (known && admit(self, &err) && reach_executor(&executor, &err)) {
        /* A worker ends every operation by hanging up, so a failure here is no news. */
        bool answered;
        gb_tls_pump(session, executor, &answered, &err);
        return;
    }
    log_refusal(self, &err);
    if (known)
        tell_worker(session, &err);
    see_off(self->fd, deadline);
}

static void *run_visit(void *argument)
{
    visit *self = argument;
    int64_t deadline = gb_now_ms() + GB_TLS_HANDSHAKE_MS;
    SSL *session = speaks(self->fd, deadline) ? SSL_new(self->hall->context) : NULL;
    if (session)
        serve(self, session, deadline);
    SSL_free(session);
    give_up_place(self);
    free_visit(self);
    return NULL;
}

bool gb_hall_accept(gb_hall *hall, int listener)
{
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    int fd = accept4(listener, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return errno == EAGAIN || errno == ECONNABORTED;
    visit *self = gb_alloc(sizeof *self);
    *self = (visit){.hall = hall, .fd = fd};
    getnameinfo((struct sockaddr *)&peer, size, self->host, sizeof self->host, NULL, 0,
                NI_NUMERICHOST);
    gb_error err = {GB_EXECUTION_UNAVAILABLE, "the door cannot start a thread"};
    bool seated = take_seat(self, &err);
    pthread_t thread;
    if (seated && pthread_create(&thread, NULL, run_visit, self) == 0) {
        pthread_detach(thread);
        return true;
    }
    if (seated)
        give_up_place(self);
    log_refusal(self, &err);
    free_visit(self);
    return !seated;
}

void gb_hall_await_empty(gb_hall *hall)
{
    int64_t deadline = gb_now_ms() + FAREWELL_MS;
    GB_LOCKED(&hall->mutex);
    while (hall->workers && gb_wait_until(&hall->emptied, &hall->mutex, deadline))
        continue;
}
