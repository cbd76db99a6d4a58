#include <glovebox/transport.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "egress/gateway.h"
#include "egress/waiting.h"

#include <errno.h>
#include <netinet/tcp.h>

#define RETRY_MS 100

struct gb_transport {
    gb_transport_options options;
    gb_resolver *resolver;
    gb_gateway *gateway;
    gb_cancel *stopping;
    char *url;
    int listener;
    pthread_t acceptor;
    bool accepting;
};
GB_DEFINE_AUTO(gb_transport)

static void log_decision(void *unused, const gb_egress_decision *decision)
{
    (void)unused;
    GB_LOG(GB_INFO, "egress.decision", GB_TEXT("host", decision->host),
           GB_NUMBER("port", decision->port), GB_TEXT("address", decision->address),
           GB_TEXT("outcome", decision->allowed ? "allowed" : "refused"),
           GB_TEXT("reason", decision->reason));
}

static void report(void *context, const gb_egress_event *event)
{
    const gb_transport_options *options = context;
    if (!event->is_end)
        (options->on_decision ? options->on_decision : log_decision)(options->context,
                                                                     &event->decision);
}

static void *accept_clients(void *argument)
{
    gb_transport *transport = argument;
    while (gb_readable_unless(transport->stopping, transport->listener, GB_NEVER)) {
        int client = accept4(transport->listener, NULL, NULL, SOCK_CLOEXEC);
        if (client >= 0)
            gb_gateway_accept(transport->gateway, client);
        else if (errno != EAGAIN) /* out of descriptors, for which there is nothing to poll */
            gb_wait_fd(gb_cancel_fd(transport->stopping), POLLIN, gb_now_ms() + RETRY_MS);
    }
    return NULL;
}

static bool listen_on_loopback(gb_transport *transport, gb_error *err)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int on = 1;
    int fd = transport->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        bind(fd, (struct sockaddr *)&address, size) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, (struct sockaddr *)&address, &size) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot listen on loopback");
    transport->url = gb_format("http://127.0.0.1:%u", ntohs(address.sin_port));
    return true;
}

static bool transport_new(const char *name, const gb_transport_options *given,
                          gb_transport **transport, gb_error *err)
{
    gb_transport_options options;
    if (!gb_read_sized(&options, sizeof options, given, err))
        return false;
    GB_AUTO(gb_transport) *made = gb_alloc(sizeof *made);
    *made = (gb_transport){options, .resolver = gb_resolver_new(), .listener = -1};
    gb_session_terms terms = {.rule.transport = name,
                              .resolver = made->resolver,
                              .report = report,
                              .context = &made->options};
    if (!gb_cancel_new(&made->stopping, err) || !listen_on_loopback(made, err) ||
        !gb_gateway_new(terms, UINT64_MAX, &made->gateway, err))
        return false;
    errno = pthread_create(&made->acceptor, NULL, accept_clients, made);
    if (errno != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start a thread");
    made->accepting = true;
    *transport = GB_TAKE(made);
    return true;
}

bool gb_browser_transport_new(const gb_transport_options *options, gb_transport **transport,
                              gb_error *err)
{
    return transport_new("browser", options, transport, err);
}

bool gb_unsubscribe_transport_new(const gb_transport_options *options, gb_transport **transport,
                                  gb_error *err)
{
    return transport_new("unsubscribe", options, transport, err);
}

const char *gb_transport_proxy_url(const gb_transport *transport)
{
    return transport->url;
}

void gb_transport_free(gb_transport *transport)
{
    if (!transport)
        return;
    if (transport->accepting) {
        gb_cancel_fire(transport->stopping);
        pthread_join(transport->acceptor, NULL);
    }
    gb_close(&transport->listener);
    gb_gateway_free(transport->gateway);
    gb_resolver_free(transport->resolver);
    gb_cancel_free(transport->stopping);
    free(transport->url);
    free(transport);
}
