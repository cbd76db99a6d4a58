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

struct gb_executor_identity {
    SSL_CTX *context;
};

struct gb_tunnel {
    char *address;
    SSL_CTX *context;
    bool discreet;
    pthread_mutex_t mutex;
    pthread_cond_t emptied;
    size_t threads;
};

typedef struct passage {
    gb_tunnel *tunnel;
    gb_link local;
} passage;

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

/* After the first answer a failure is a bare hang-up: a frame may be half delivered, and only the
 * reader knows whether its command had been sent. */
static void carry(const gb_tunnel *tunnel, gb_link *local)
{
    int64_t deadline = gb_now_ms() + GB_TLS_HANDSHAKE_MS;
    GB_AUTO_CLOSE int remote = -1;
    SSL *session = SSL_new(tunnel->context);
    gb_error err = {GB_EXECUTION_UNAVAILABLE, "cannot start a TLS session"};
    bool answered = false;
    bool carried = session && gb_tcp_connect(tunnel->address, deadline, &remote, &err) &&
                   gb_tls_handshake(session, remote, deadline, &err) &&
                   gb_tls_pump(session, local->fd, &answered, &err);
    SSL_free(session);
    if (carried || answered)
        return;
    if (tunnel->discreet)
        err = (gb_error){GB_EXECUTION_UNAVAILABLE, "cannot reach the executor: try again"};
    else
        gb_error_wrap(&err, "the executor at %s", tunnel->address);
    gb_wire_put_error(local, &err);
    gb_link_flush(local);
}

static void leave(passage *self)
{
    gb_tunnel *tunnel = self->tunnel;
    gb_link_release(&self->local);
    free(self);
    GB_LOCKED(&tunnel->mutex);
    if (--tunnel->threads == 0)
        pthread_cond_signal(&tunnel->emptied);
}

static void *run_passage(void *argument)
{
    passage *self = argument;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    carry(self->tunnel, &self->local);
    OPENSSL_thread_stop(); /* now, since the process may exit as soon as we have left */
    leave(self);
    return NULL;
}

static passage *enter(gb_tunnel *tunnel, int local)
{
    passage *self = gb_alloc(sizeof *self);
    *self = (passage){tunnel, gb_link_over(local, 0)};
    GB_LOCKED(&tunnel->mutex);
    tunnel->threads++;
    return self;
}

bool gb_tunnel_connect(gb_tunnel *tunnel, int *fd, gb_error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot connect to the executor");
    GB_AUTO_CLOSE int ours = ends[0];
    passage *self = enter(tunnel, ends[1]);
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_passage, self) != 0) {
        leave(self);
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "cannot start a thread: try again");
    }
    pthread_detach(thread);
    *fd = gb_take_fd(&ours);
    return true;
}

void gb_tunnel_free(gb_tunnel *tunnel)
{
    if (!tunnel)
        return;
    pthread_mutex_lock(&tunnel->mutex);
    while (tunnel->threads)
        pthread_cond_wait(&tunnel->emptied, &tunnel->mutex);
    pthread_mutex_unlock(&tunnel->mutex);
    pthread_cond_destroy(&tunnel->emptied);
    pthread_mutex_destroy(&tunnel->mutex);
    SSL_CTX_free(tunnel->context);
    free(tunnel->address);
    free(tunnel);
}
