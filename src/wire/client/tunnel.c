#include "wire/client/tunnel.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "tls/pump.h"
#include "tls/tcp.h"
#include "wire/protocol.h"

#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#define IDLE_MAX 8
#define IDLE_MS 30000 /* half of what a door allows */
#define AGE_MS 600000 /* after which the address is looked up, and the door checked, again */
#define REUSE_MS 1000 /* for a kept connection to show that it is alive */

struct gb_executor_identity {
    SSL_CTX *context;
};

/* A thread and its connection to the door. */
typedef struct carrier {
    gb_tunnel *tunnel;
    gb_link local; /* of the operation at hand */
    int remote;
    SSL *session; /* NULL without a connection */
    int64_t connected_at;
    pthread_cond_t called;
    struct carrier *next; /* among the idle */
} carrier;

struct gb_tunnel {
    char *address;
    SSL_CTX *context;
    bool discreet;
    pthread_mutex_t mutex;
    pthread_cond_t emptied;
    pid_t process; /* whose threads these are */
    size_t threads;
    carrier *idle; /* the latest first, so that those of a burst run out */
    size_t idle_count;
    bool closing;
};

bool gb_executor_identity_load(const char *ca_file, const char *cert_file, const char *key_file,
                               gb_executor_identity **identity, gb_error *err)
{
    const gb_tls_files files = {ca_file, cert_file, key_file};
    SSL_CTX *context;
    if (!gb_tls_context(GB_TLS_WORKER, &files, GB_PROTOCOL_NAME, &context, err))
        return false;
    *identity = gb_alloc(sizeof **identity);
    (*identity)->context = context;
    return true;
}

void gb_executor_identity_free(gb_executor_identity *identity)
{
    if (identity)
        SSL_CTX_free(identity->context);
    free(identity);
}

bool gb_tunnel_new(const gb_executor_options *options, gb_tunnel **tunnel, gb_error *err)
{
    const gb_executor_identity *identity = options->identity;
    if (!identity)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "an executor's address needs an identity");
    if (!gb_tcp_check_address(options->address, err))
        return false;
    SSL_CTX_up_ref(identity->context);
    *tunnel = gb_alloc(sizeof **tunnel);
    **tunnel = (gb_tunnel){gb_copy_string(options->address), identity->context, options->discreet,
                           .mutex = PTHREAD_MUTEX_INITIALIZER, .emptied = PTHREAD_COND_INITIALIZER};
    return true;
}

static void disconnect(carrier *self)
{
    SSL_free(GB_TAKE(self->session));
    gb_close(&self->remote);
}

static bool begin_operation(carrier *self, int64_t deadline, gb_error *err)
{
    return gb_tls_send_mark(self->session, err) && gb_tls_await_mark(self->session, deadline, err);
}

static bool reuse(carrier *self)
{
    int64_t now = gb_now_ms();
    gb_error stale; /* If the cause lasts, the new connection tells of it. */
    return self->session && now - self->connected_at < AGE_MS &&
           gb_tls_peer_is_current(self->session) && begin_operation(self, now + REUSE_MS, &stale);
}

static bool connect_anew(carrier *self, int64_t deadline, gb_error *err)
{
    disconnect(self);
    self->session = SSL_new(self->tunnel->context);
    self->connected_at = gb_now_ms();
    if (!self->session)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "cannot start a TLS session");
    return gb_tcp_connect(self->tunnel->address, deadline, &self->remote, err) &&
           gb_tls_handshake(self->session, self->remote, deadline, err) &&
           (!gb_tls_is_kept(self->session) || begin_operation(self, deadline, err));
}

/* After the first answer a failure is a bare hang-up: a frame may be half delivered, and only the
 * reader knows whether its command had been sent. Returns whether the connection can be kept. */
static bool carry(carrier *self)
{
    int64_t deadline = gb_now_ms() + GB_TLS_HANDSHAKE_MS;
    gb_tls_outcome outcome = {0};
    gb_error err;
    bool carried = (reuse(self) || connect_anew(self, deadline, &err)) &&
                   gb_tls_pump(self->session, self->local.fd, &outcome, &err);
    if (carried || outcome.answered)
        return outcome.reusable;
    if (self->tunnel->discreet)
        err = (gb_error){GB_EXECUTION_UNAVAILABLE, "cannot reach the executor: try again"};
    else
        gb_error_wrap(&err, "the executor at %s", self->tunnel->address);
    gb_wire_put_error(&self->local, &err);
    gb_link_flush(&self->local);
    return false;
}

/* Under the lock. */
static void unlist(carrier *self)
{
    carrier **link = &self->tunnel->idle;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    self->tunnel->idle_count--;
}

static bool await_operation(carrier *self)
{
    gb_tunnel *tunnel = self->tunnel;
    int64_t deadline = gb_now_ms() + IDLE_MS;
    gb_link_release(&self->local);
    GB_LOCKED(&tunnel->mutex);
    if (tunnel->idle_count == IDLE_MAX)
        return false;
    self->next = tunnel->idle;
    tunnel->idle = self;
    tunnel->idle_count++;
    while (self->local.fd < 0 && !tunnel->closing &&
           gb_wait_until(&self->called, &tunnel->mutex, deadline))
        continue;
    if (self->local.fd < 0)
        unlist(self);
    return self->local.fd >= 0;
}

static void leave(carrier *self)
{
    gb_tunnel *tunnel = self->tunnel;
    gb_link_release(&self->local);
    pthread_cond_destroy(&self->called);
    free(self);
    GB_LOCKED(&tunnel->mutex);
    if (--tunnel->threads == 0)
        pthread_cond_signal(&tunnel->emptied);
}

static void *run_carrier(void *argument)
{
    carrier *self = argument;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    while (carry(self) && await_operation(self))
        continue;
    disconnect(self);
    OPENSSL_thread_stop(); /* now, since the process may exit as soon as we have left */
    leave(self);
    return NULL;
}

/* Under the lock. The child of a fork has none of its parent's threads. */
static void forget_inherited(gb_tunnel *tunnel)
{
    if (tunnel->process == getpid())
        return;
    tunnel->process = getpid();
    tunnel->idle = NULL;
    tunnel->threads = tunnel->idle_count = 0;
}

/* Gives `local` to an idle carrier and returns NULL, or else to a new one that has yet to start. */
static carrier *hand_over(gb_tunnel *tunnel, int local)
{
    GB_LOCKED(&tunnel->mutex);
    forget_inherited(tunnel);
    carrier *self = tunnel->idle;
    if (self) {
        unlist(self);
        self->local = gb_link_over(local, 0);
        pthread_cond_signal(&self->called);
        return NULL;
    }
    self = gb_alloc(sizeof *self);
    *self = (carrier){tunnel, gb_link_over(local, 0), -1, .called = PTHREAD_COND_INITIALIZER};
    tunnel->threads++;
    return self;
}

bool gb_tunnel_connect(gb_tunnel *tunnel, int *fd, gb_error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot connect to the executor");
    GB_AUTO_CLOSE int ours = ends[0];
    carrier *fresh = hand_over(tunnel, ends[1]);
    pthread_t thread;
    if (fresh && pthread_create(&thread, NULL, run_carrier, fresh) != 0) {
        leave(fresh);
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "cannot start a thread: try again");
    }
    if (fresh)
        pthread_detach(thread);
    *fd = gb_take_fd(&ours);
    return true;
}

void gb_tunnel_free(gb_tunnel *tunnel)
{
    if (!tunnel)
        return;
    pthread_mutex_lock(&tunnel->mutex);
    forget_inherited(tunnel);
    tunnel->closing = true;
    for (carrier *each = tunnel->idle; each; each = each->next)
        pthread_cond_signal(&each->called);
    while (tunnel->threads)
        pthread_cond_wait(&tunnel->emptied, &tunnel->mutex);
    pthread_mutex_unlock(&tunnel->mutex);
    pthread_cond_destroy(&tunnel->emptied);
    pthread_mutex_destroy(&tunnel->mutex);
    SSL_CTX_free(tunnel->context);
    free(tunnel->address);
    free(tunnel);
}
