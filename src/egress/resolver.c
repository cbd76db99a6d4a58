#include "egress/resolver.h"

#include "base/clock.h"
#include "base/fd.h"
#include "egress/control.h"
#include "egress/waiting.h"

#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>

#define LOOKUP_MS 20000

struct gb_resolver {
    atomic_uint holders; /* its owner, and each lookup that is running */
    gb_crew *crew;
};

typedef struct lookup {
    atomic_uint holders; /* the caller and the thread */
    gb_resolver *resolver;
    char host[GB_HOST_SIZE];
    char port[sizeof "65535"];
    struct addrinfo *_Atomic found;
    int done;
} lookup;

gb_resolver *gb_resolver_new(void)
{
    return gb_resolver_new_in(NULL);
}

gb_resolver *gb_resolver_new_in(gb_crew *crew)
{
    gb_resolver *resolver = gb_alloc(sizeof *resolver);
    resolver->holders = 1;
    resolver->crew = crew;
    return resolver;
}

void gb_resolver_free(gb_resolver *resolver)
{
    if (resolver && --resolver->holders == 0)
        free(resolver);
}

static void lookup_free(lookup *job)
{
    if (--job->holders > 0)
        return;
    if (job->found)
        freeaddrinfo(job->found);
    gb_close(&job->done);
    free(job);
}
GB_DEFINE_AUTO(lookup)

static void look_up(void *argument)
{
    GB_AUTO(lookup) *job = argument;
    /* Without AI_ADDRCONFIG, so that an address this host cannot use is checked too. */
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    if (getaddrinfo(job->host, job->port, &hints, &found) == 0)
        job->found = found;
    gb_resolver_free(job->resolver);
    eventfd_write(job->done, 1);
}

gb_reason gb_resolver_ask(gb_resolver *resolver, const char *host, uint16_t port,
                          const gb_cancel *cancel, struct addrinfo **found)
{
    GB_AUTO(lookup) *job = gb_alloc(sizeof *job);
    *job = (lookup){.holders = 2, .resolver = resolver, .done = eventfd(0, EFD_CLOEXEC)};
    GB_SET_STRING(job->host, host);
    snprintf(job->port, sizeof job->port, "%u", port);
    if (resolver->holders++ > GB_PROXY_CONNECTIONS_MAX || job->done < 0 ||
        !gb_start_detached(resolver->crew, look_up, job)) {
        resolver->holders--;
        job->holders--;
        return GB_REASON_OVERLOADED;
    }
    if (!gb_readable_unless(cancel, job->done, gb_now_ms() + LOOKUP_MS))
        return gb_cancel_fired(cancel) ? GB_REASON_GRANT_CLOSED : GB_REASON_RESOLVE_FAILED;
    *found = atomic_exchange(&job->found, NULL);
    return *found ? GB_REASON_ALLOWED : GB_REASON_RESOLVE_FAILED;
}
