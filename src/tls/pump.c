#include "tls/pump.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "tls/tcp.h"

#include <endian.h>
#include <errno.h>
#include <openssl/err.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define LENGTH_SIZE ((int)sizeof(uint32_t))

/* For the last marks. One that is stuck behind unread data is overtaken by closing the socket. */
#define PARTING_MS 500

typedef struct flow {
    char bytes[4 * SSL3_RT_MAX_PLAIN_LENGTH];
    size_t start, end;
    bool ended; /* its source has no more */
} flow;

typedef struct pump {
    SSL *session;
    struct pollfd remote, local; /* what this round waits for */
    flow in, out;
    bool kept;
    uint32_t unread; /* of the chunk that is coming in */
    bool moved;      /* in this round, so there may be more to do without waiting */
    bool answered, said_goodbye;
    bool local_gone;
} pump;

static const char mark[LENGTH_SIZE];

bool gb_tls_send_mark(SSL *session, gb_error *err)
{
    return SSL_write(session, mark, LENGTH_SIZE) == LENGTH_SIZE || gb_tls_fail(session, err);
}

bool gb_tls_await_mark(SSL *session, int64_t deadline, gb_error *err)
{
    uint32_t length;
    int got;
    while ((got = SSL_read(session, &length, LENGTH_SIZE)) <= 0) {
        if (SSL_get_error(session, got) != SSL_ERROR_WANT_READ)
            return gb_tls_fail(session, err);
        if (!gb_wait_fd(SSL_get_fd(session), POLLIN, deadline))
            return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "it did not answer in time");
    }
    return (got == LENGTH_SIZE && length == 0) ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "it does not speak Glovebox's protocol");
}

void gb_tls_send_only(SSL *session, const void *data, size_t size)
{
    GB_AUTO_BUFFER chunk = {0};
    if (gb_tls_is_kept(session))
        gb_buffer_append(&chunk, &(uint32_t){htole32((uint32_t)size)}, LENGTH_SIZE);
    gb_buffer_append(&chunk, data, size);
    SSL_write(session, chunk.data, (int)chunk.length);
}

static bool is_empty(const flow *self)
{
    return self->start == self->end;
}

/* After a TLS call that did nothing: true if it only has to wait. */
static bool must_wait(pump *self, int result)
{
    int need = SSL_get_error(self->session, result);
    if (need == SSL_ERROR_WANT_READ)
        self->remote.events |= POLLIN;
    if (need == SSL_ERROR_WANT_WRITE)
        self->remote.events |= POLLOUT;
    return need == SSL_ERROR_WANT_READ || need == SSL_ERROR_WANT_WRITE;
}

/* A length starts a TLS record, so it comes whole. */
static bool read_length(pump *self)
{
    uint32_t length;
    int got = SSL_read(self->session, &length, LENGTH_SIZE);
    if (got != LENGTH_SIZE)
        return got <= 0 && must_wait(self, got);
    self->unread = le32toh(length);
    self->in.ended = self->unread == 0;
    return self->moved = true;
}

static bool read_remote(pump *self)
{
    flow *in = &self->in;
    if (!is_empty(in) || in->ended)
        return true;
    if (self->kept && !self->unread)
        return read_length(self);
    size_t size = self->kept ? GB_MIN(self->unread, sizeof in->bytes) : sizeof in->bytes;
    int got = SSL_read(self->session, in->bytes, (int)size);
    in->start = 0;
    in->end = (size_t)GB_MAX(got, 0);
    if (self->kept)
        self->unread -= (uint32_t)in->end;
    else
        in->ended = SSL_get_error(self->session, got) == SSL_ERROR_ZERO_RETURN;
    if (got > 0)
        self->moved = self->answered = true;
    return got > 0 || in->ended || must_wait(self, got);
}

/* What a local end no longer takes is dropped, since it may have written why. */
static void write_local(pump *self)
{
    flow *in = &self->in;
    if (is_empty(in))
        return;
    ssize_t sent = send(self->local.fd, in->bytes + in->start, in->end - in->start, MSG_DONTWAIT);
    if (sent < 0 && errno == EAGAIN) {
        self->local.events |= POLLOUT;
        return;
    }
    in->start = sent < 0 ? in->end : in->start + (size_t)sent;
    self->moved = true;
}

static void read_local(pump *self)
{
    flow *out = &self->out;
    if (!is_empty(out) || out->ended)
        return;
    ssize_t got = recv(self->local.fd, out->bytes + LENGTH_SIZE, sizeof out->bytes - LENGTH_SIZE,
                       MSG_DONTWAIT);
    if (got < 0 && errno == EAGAIN) {
        self->local.events |= POLLIN;
        return;
    }
    out->ended = got <= 0;
    if (out->ended)
        return;
    memcpy(out->bytes, &(uint32_t){htole32((uint32_t)got)}, LENGTH_SIZE);
    out->start = self->kept ? 0 : LENGTH_SIZE;
    out->end = LENGTH_SIZE + (size_t)got;
}

static bool write_remote(pump *self)
{
    flow *out = &self->out;
    if (!is_empty(out)) {
        int sent = SSL_write(self->session, out->bytes + out->start, (int)(out->end - out->start));
        if (sent <= 0)
            return must_wait(self, sent);
        out->start += (size_t)sent;
        self->moved = true;
    } else if (out->ended && !self->said_goodbye) {
        int result =
            self->kept ? SSL_write(self->session, mark, LENGTH_SIZE) : SSL_shutdown(self->session);
        self->said_goodbye = self->kept ? result > 0 : result >= 0;
        return self->said_goodbye || must_wait(self, result);
    }
    return true;
}

static bool await_work(pump *self, gb_tcp_pulse *pulse, gb_error *err)
{
    struct pollfd watches[] = {self->remote, self->local};
    if (self->local_gone)
        watches[1].fd = -1;
    poll(watches, GB_COUNT(watches), gb_poll_timeout(pulse->next_check));
    if (watches[1].revents & (POLLHUP | POLLERR))
        self->local_gone = true;
    /* If it is being read, the next read says more. */
    if ((watches[0].revents & (POLLHUP | POLLERR)) && !(self->remote.events & POLLIN))
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "it hung up");
    return gb_tcp_alive(pulse) || GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "it was silent for %d s",
                                          GB_TCP_SILENCE_MS / 1000);
}

static bool is_finished(const pump *self)
{
    return (self->in.ended && is_empty(&self->in)) ||
           ((self->local_gone || self->out.ended) && !SSL_is_server(self->session));
}

static bool run(pump *self, gb_error *err)
{
    gb_tcp_pulse pulse = gb_tcp_pulse_of(self->remote.fd);
    while (!is_finished(self)) {
        self->remote.events = self->local.events = 0;
        self->moved = false;
        if (!read_remote(self))
            return gb_tls_fail(self->session, err);
        write_local(self);
        read_local(self);
        if (!write_remote(self))
            return gb_tls_fail(self->session, err);
        if (!self->moved && !is_finished(self) && !await_work(self, &pulse, err))
            return false;
    }
    return true;
}

/* Sends our last mark, and drops all that comes before the peer's. */
static bool part(pump *self)
{
    int64_t deadline = gb_now_ms() + PARTING_MS;
    shutdown(self->local.fd, SHUT_RDWR);
    self->out.ended = true;
    while (gb_now_ms() < deadline) {
        self->in.start = self->in.end;
        self->remote.events = 0;
        self->moved = false;
        if (!write_remote(self) || !read_remote(self))
            return false;
        if (self->in.ended && self->said_goodbye)
            return true;
        if (!self->moved)
            gb_wait_fd(self->remote.fd, self->remote.events, deadline);
    }
    return false;
}

bool gb_tls_pump(SSL *session, int local, gb_tls_outcome *outcome, gb_error *err)
{
    GB_AUTO_FREE pump *self = gb_alloc(sizeof *self);
    self->session = session;
    self->remote.fd = SSL_get_fd(session);
    self->local.fd = local;
    self->answered = self->kept = gb_tls_is_kept(session);
    bool finished = run(self, err);
    *outcome = (gb_tls_outcome){self->answered, finished && self->kept && part(self)};
    ERR_clear_error(); /* which the thread's next call would take for its own */
    return finished;
}
