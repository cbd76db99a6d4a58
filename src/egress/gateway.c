#include "egress/gateway.h"

#include "base/fd.h"
#include "base/lock.h"
#include "egress/control.h"
#include "egress/thread.h"

#define WIDE_FLOWS 8

struct gb_gateway {
    gb_session_terms owner, terms; /* as given, and as the sessions see them */
    gb_cancel *closing;
    uint64_t attempts, attempts_max;
    atomic_int wide_places;
    pthread_mutex_t reporting;
    pthread_mutex_t mutex; /* for `open` */
    pthread_cond_t emptied;
    size_t open;
};

typedef struct connection {
    gb_gateway *gateway;
    int client;
} connection;

static void report(void *context, const gb_egress_event *event)
{
    gb_gateway *gateway = context;
    GB_LOCKED(&gateway->reporting);
    gateway->owner.report(gateway->owner.context, event);
}

bool gb_gateway_new(gb_session_terms terms, uint64_t attempts_max, gb_gateway **gateway,
                    gb_error *err)
{
    gb_cancel *closing;
    if (!gb_cancel_new(&closing, err))
        return false;
    gb_gateway *made = gb_alloc(sizeof *made);
    *made = (gb_gateway){
        .owner = terms,
        .terms = {terms.rule, terms.resolver, closing, report, made, &made->wide_places,
                  terms.crew},
        .wide_places = WIDE_FLOWS,
        .closing = closing,
        .attempts_max = attempts_max,
        .reporting = PTHREAD_MUTEX_INITIALIZER,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .emptied = PTHREAD_COND_INITIALIZER,
    };
    *gateway = made;
    return true;
}

static void serve(void *argument)
{
    connection mine = *(connection *)argument;
    free(argument);
    gb_session_serve(&mine.gateway->terms, mine.client);
    gb_close(&mine.client);
    GB_LOCKED(&mine.gateway->mutex);
    if (--mine.gateway->open == 0)
        pthread_cond_signal(&mine.gateway->emptied);
}

static bool start_serving(gb_gateway *gateway, int client)
{
    connection *handed = gb_alloc(sizeof *handed);
    *handed = (connection){gateway, client};
    GB_LOCKED(&gateway->mutex);
    if (gateway->open == GB_PROXY_CONNECTIONS_MAX || !gb_set_nonblocking(client) ||
        !gb_start_detached(gateway->terms.crew, serve, handed)) {
        free(handed);
        return false;
    }
    gateway->open++;
    return true;
}

void gb_gateway_accept(gb_gateway *gateway, int client)
{
    uint64_t earlier = gateway->attempts++;
    if (earlier < gateway->attempts_max && start_serving(gateway, client))
        return;
    gb_reason reason =
        earlier < gateway->attempts_max ? GB_REASON_OVERLOADED : GB_REASON_TOO_MANY_ATTEMPTS;
    gb_egress_decision decision = {0};
    gb_rule_conclude(&gateway->terms.rule, reason, &decision);
    if (earlier <= gateway->attempts_max)
        report(gateway, &(gb_egress_event){.decision = decision});
    gb_session_refuse(client, reason, &decision);
    gb_close(&client);
}

void gb_gateway_renew(gb_gateway *gateway)
{
    gateway->attempts = 0;
}

static void wait_until_empty(gb_gateway *gateway)
{
    GB_LOCKED(&gateway->mutex);
    while (gateway->open > 0)
        pthread_cond_wait(&gateway->emptied, &gateway->mutex);
}

void gb_gateway_free(gb_gateway *gateway)
{
    if (!gateway)
        return;
    gb_cancel_fire(gateway->closing);
    wait_until_empty(gateway);
    gb_cancel_free(gateway->closing);
    free(gateway);
}
