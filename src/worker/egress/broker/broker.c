#include "worker/egress/broker/broker.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/log.h"
#include "egress/thread.h"
#include "wire/client/processes.h"
#include "worker/egress/broker/connection.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <string.h>

#define CONNECTIONS_MAX 1024
#define TENANT_CONNECTIONS_MAX 256
/* New connections and requests take turns at this pace, after a burst of two seconds' worth. */
#define TENANT_INTERVAL_MS 2
#define TENANT_BURST_MS 2000
#define RETRY_MS 1000

static const gb_metric open_connections = {"glovebox_broker_connections", GB_GAUGE,
                                           .help = "Connections that the broker is serving."};

typedef struct tenant {
    struct tenant *next;
    gb_broker *broker;
    char id[GB_ID_SIZE];
    size_t connections;
    int64_t next_turn;
} tenant;

typedef struct connection {
    struct connection *next;
    tenant *tenant;
    const gb_broker_grant *grant; /* a command's, or `loaded` */
    gb_broker_grant loaded;
    gb_link link;
    gb_cancel *ending;
} connection;

struct gb_broker {
    gb_db *db;
    gb_metrics *metrics;
    gb_boundary *boundary;
    gb_resolver *resolver;
    pthread_mutex_t lock;
    pthread_cond_t left;
    tenant *tenants;
    connection *connections;
    size_t count;
};

struct gb_broker_listener {
    tenant *tenant;
    gb_execution *port;
    gb_handle sandbox;
    const gb_broker_grant *grant;
    gb_process_link offer;
    gb_cancel *stop;
    pthread_t thread;
    bool started;
};
GB_DEFINE_AUTO(gb_broker_listener)

static void connection_free(connection *one)
{
    if (one) {
        gb_broker_grant_release(&one->loaded);
        gb_link_release(&one->link);
        gb_cancel_free(one->ending);
    }
    free(one);
}
GB_DEFINE_AUTO(connection)

gb_broker *gb_broker_open(gb_db *db, gb_metrics *metrics, gb_boundary *boundary)
{
    gb_broker *made = gb_alloc(sizeof *made);
    *made = (gb_broker){db,
                        metrics,
                        boundary,
                        gb_resolver_new(),
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .left = PTHREAD_COND_INITIALIZER};
    return made;
}

/* Those of one grant, or all if it is NULL. */
static void end_connections(gb_broker *broker, const gb_broker_grant *grant)
{
    GB_LOCKED(&broker->lock);
    for (bool any = true; any;) {
        any = false;
        for (connection *one = broker->connections; one; one = one->next)
            if (!grant || one->grant == grant) {
                gb_cancel_fire(one->ending);
                any = true;
            }
        if (any)
            pthread_cond_wait(&broker->left, &broker->lock);
    }
}

void gb_broker_close(gb_broker *broker)
{
    if (!broker)
        return;
    end_connections(broker, NULL);
    for (tenant *one; (one = broker->tenants); free(one))
        broker->tenants = one->next;
    gb_resolver_free(broker->resolver);
    free(broker);
}

static tenant *find_tenant(gb_broker *broker, const char *id)
{
    GB_LOCKED(&broker->lock);
    tenant **link = &broker->tenants;
    while (*link && strcmp((*link)->id, id) != 0)
        link = &(*link)->next;
    if (!*link) {
        *link = gb_alloc(sizeof **link);
        (*link)->broker = broker;
        GB_SET_STRING((*link)->id, id);
    }
    return *link;
}

static int64_t take_turn(tenant *who)
{
    GB_LOCKED(&who->broker->lock);
    who->next_turn = GB_MAX(who->next_turn, gb_now_ms() - TENANT_BURST_MS) + TENANT_INTERVAL_MS;
    return who->next_turn;
}

static void await_turn(void *who, const gb_cancel *cancel)
{
    int64_t turn = take_turn(who);
    if (turn > gb_now_ms())
        gb_wait_fd(gb_cancel_fd(cancel), POLLIN, turn);
}

static gb_broker_context context_of(const connection *one)
{
    const gb_broker *broker = one->tenant->broker;
    return (gb_broker_context){broker->db, broker->metrics, broker->boundary, broker->resolver,
                               one->grant, await_turn,      one->tenant};
}

static bool enter(connection *one)
{
    gb_broker *broker = one->tenant->broker;
    GB_LOCKED(&broker->lock);
    if (broker->count == CONNECTIONS_MAX || one->tenant->connections == TENANT_CONNECTIONS_MAX)
        return false;
    one->next = broker->connections;
    broker->connections = one;
    one->tenant->connections++;
    gb_metric_set(broker->metrics, &open_connections, NULL, (double)++broker->count);
    return true;
}

static void leave(connection *one)
{
    gb_broker *broker = one->tenant->broker;
    GB_LOCKED(&broker->lock);
    connection **link = &broker->connections;
    while (*link != one)
        link = &(*link)->next;
    *link = one->next;
    one->tenant->connections--;
    gb_metric_set(broker->metrics, &open_connections, NULL, (double)--broker->count);
    connection_free(one);
    pthread_cond_broadcast(&broker->left);
}

static void serve(void *argument)
{
    connection *one = argument;
    gb_broker_context context = context_of(one);
    gb_broker_serve(&context, &one->link, one->ending);
    OPENSSL_thread_stop(); /* now, since the process may exit as soon as we have left */
    leave(one);
}

static bool admit(gb_broker_listener *self, const char *id, gb_error *err)
{
    GB_AUTO(connection) *one = gb_alloc(sizeof *one);
    *one = (connection){.tenant = self->tenant,
                        .grant = self->grant ? self->grant : &one->loaded,
                        .link = self->offer.link};
    self->offer.link = gb_link_over(-1, 0);
    await_turn(self->tenant, self->stop);
    if (!gb_cancel_new(&one->ending, err) ||
        (!self->grant &&
         !gb_broker_grant_load(self->tenant->broker->db, &self->sandbox, id, &one->loaded, err)))
        return false;
    if (!enter(one)) {
        gb_broker_context context = context_of(one);
        gb_broker_turn_away(&context, &one->link);
        return true;
    }
    connection *entered = GB_TAKE(one);
    if (gb_start_detached(NULL, serve, entered))
        return true;
    leave(entered);
    return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "cannot start a thread");
}

static bool offer(gb_broker_listener *self, bool first, gb_error *err)
{
    gb_process_link_release(&self->offer);
    self->offer = GB_NO_PROCESS_LINK;
    return gb_brokered_offer(self->port, &self->sandbox, self->grant ? self->grant->order.id : "",
                             first, self->stop, &self->offer, err);
}

static void *keep_accepting(void *argument)
{
    gb_broker_listener *self = argument;
    char id[GB_ID_SIZE];
    gb_error err;
    for (bool offered = true, failing = false; !gb_cancel_fired(self->stop); offered = false) {
        bool fine = (offered || offer(self, false, &err)) &&
                    gb_brokered_accept(&self->offer, self->stop, id, &err) &&
                    (!*id || admit(self, id, &err));
        if (!fine && (err.status == GB_WORKSPACE_LOST || gb_cancel_fired(self->stop)))
            break;
        if (!fine && !failing)
            GB_LOG(GB_WARNING, "broker.not_accepting", GB_TEXT("tenant", self->sandbox.tenant_id),
                   GB_TEXT("run", self->sandbox.run_id), GB_TEXT("message", err.message));
        failing = !fine;
        if (failing || !*id)
            gb_wait_fd(gb_cancel_fd(self->stop), POLLIN, gb_now_ms() + RETRY_MS);
    }
    gb_link_release(&self->offer.link);
    return NULL;
}

bool gb_broker_listen(gb_broker *broker, gb_execution *port, const gb_handle *sandbox,
                      const gb_broker_grant *grant, gb_broker_listener **listener, gb_error *err)
{
    GB_AUTO(gb_broker_listener) *made = gb_alloc(sizeof *made);
    *made = (gb_broker_listener){find_tenant(broker, sandbox->tenant_id), port, *sandbox, grant,
                                 .offer = GB_NO_PROCESS_LINK};
    if (!gb_cancel_new(&made->stop, err) || !offer(made, true, err))
        return false;
    errno = pthread_create(&made->thread, NULL, keep_accepting, made);
    if (errno)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot start a thread");
    made->started = true;
    *listener = GB_TAKE(made);
    return true;
}

void gb_broker_listener_free(gb_broker_listener *listener)
{
    if (!listener)
        return;
    if (listener->started) {
        gb_cancel_fire(listener->stop);
        pthread_join(listener->thread, NULL);
    }
    if (listener->grant)
        end_connections(listener->tenant->broker, listener->grant);
    gb_process_link_release(&listener->offer);
    gb_cancel_free(listener->stop);
    free(listener);
}
