#include "tls/pump.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/memory.h"
#include "tls/tcp.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

typedef struct flow {
    char bytes[4 * SSL3_RT_MAX_PLAIN_LENGTH];
    size_t start, end;
    bool ended; /* its source has no more */
} flow;

typedef struct pump {
    SSL *session;
    struct pollfd remote, local; /* what this round waits for */
    flow in, out;
    bool moved; /* in this round, so there may be more to do without waiting */
    bool answered, said_goodbye;
    bool local_gone;
} pump;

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

static bool read_remote(pump *self)
{
    flow *in = &self->in;
    if (!is_empty(in) || in->ended)
        return true;
    int got = SSL_read(self->session, in->bytes, sizeof in->bytes);
    in->start = 0;
    in->end = (size_t)GB_MAX(got, 0);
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
    ssize_t got = recv(self->local.fd, out->bytes, sizeof out->bytes, MSG_DONTWAIT);
    if (got < 0 && errno == EAGAIN) {
        self->local.events |= POLLIN;
        return;
    }
    out->start = 0;
    out->end = (size_t)GB_MAX(got, 0);
    out->ended = got <= 0;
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
        int result = SSL_shutdown(self->session);
        self->said_goodbye = result >= 0;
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

bool gb_tls_pump(SSL *session, int local, bool *answered, gb_error *err)
{
    GB_AUTO_FREE pump *self = gb_alloc(sizeof *self);
    self->session = session;
    self->remote.fd = SSL_get_fd(session);
    self->local.fd = local;
    bool finished = run(self, err);
    *answered = self->answered;
    return finished;
}
